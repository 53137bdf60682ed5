"""The layout, which pyproject.toml cannot express: benchmarks/ lies outside src/ and ships too."""

from setuptools import find_packages, setup

setup(
    packages=[*find_packages("src"), "tunewatch.benchmarks"],
    package_dir={"": "src", "tunewatch.benchmarks": "benchmarks"},
)
