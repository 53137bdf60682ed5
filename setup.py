"""The layout, which pyproject.toml cannot express: benchmarks/ and html/ ship from outside src/."""

from setuptools import find_packages, setup

setup(
    packages=[*find_packages("src"), "tunewatch.benchmarks", "tunewatch.html"],
    package_dir={"": "src", "tunewatch.benchmarks": "benchmarks", "tunewatch.html": "html"},
)
