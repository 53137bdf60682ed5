"""The layout, which pyproject.toml cannot express: benchmarks/ and html/ ship from outside src/."""

from setuptools import find_namespace_packages, find_packages, setup

PAGES = [
    "tunewatch.html",
    *(
        f"tunewatch.html.{name}"
        for name in find_namespace_packages("html", include=["app", "vendor*"])
    ),
]

setup(
    packages=[*find_packages("src"), "tunewatch.benchmarks", *PAGES],
    package_dir={"": "src", "tunewatch.benchmarks": "benchmarks", "tunewatch.html": "html"},
)
