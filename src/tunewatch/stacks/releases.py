"""The releases of a package, from the user's indexes and folders of wheels."""

import contextlib
import difflib
import importlib.metadata
import platform
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import pypi_simple
import requests
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from tunewatch.core.caching import per_command
from tunewatch.core.errors import Unreachable, UsageError
from tunewatch.core.secrets import without_credentials
from tunewatch.core.stack import TRACKED, canonical_name, installed_version
from tunewatch.stacks.sources import user_sources

_TIMEOUT = 30
File = pypi_simple.DistributionPackage


@dataclass(frozen=True)
class Release:
    """One release of a package. Its `day` is unknown if it comes from a folder of wheels."""

    version: Version
    day: date | None = None
    yanked: bool = False
    for_this_python: bool = True

    @property
    def offered(self) -> bool:
        """True if it may be chosen without being named."""
        return self.for_this_python and not (self.yanked or self.version.is_prerelease)


@per_command
def list_releases(package: str) -> list[Release]:
    """List the releases and the installed version, oldest first. Every source must answer."""
    sources, by_version = user_sources(), defaultdict(list)
    pages = [
        f"{(index or pypi_simple.PYPI_SIMPLE_ENDPOINT).rstrip('/')}/{package}/"
        for index in sources.indexes
    ]
    for place in [*pages, *sources.find_links]:
        for file in _files(package, place):
            with contextlib.suppress(InvalidVersion):
                by_version[Version(file.version or "")].append((place in pages, file))
    releases = {version: _release(version, files) for version, files in by_version.items()}
    with contextlib.suppress(InvalidVersion):
        installed = Version(installed_version(package) or "")
        releases.setdefault(installed, Release(installed))
    if not releases:
        known = {
            *TRACKED,
            *(canonical_name(each.name) for each in importlib.metadata.distributions()),
        }
        near = difflib.get_close_matches(package, known, n=1)
        fix = f"did you mean {near[0]!r}?" if near else f"the tracked ones are {', '.join(TRACKED)}"
        raise UsageError(f"no package source has {package!r}: {fix}")
    return [releases[version] for version in sorted(releases)]


def find_release(package: str, name: str) -> Release:
    """Find the release that `name` means: a version, "latest" or "installed"."""
    releases = list_releases(package)
    offered = [each for each in releases if each.offered] or releases
    if name.lower() == "latest":
        return offered[-1]
    try:
        wanted = Version((name.lower() == "installed" and installed_version(package)) or name)
    except InvalidVersion:
        nearest = offered[-3:]
    else:
        exact = [each for each in releases if each.version == wanted]
        if found := exact or [each for each in releases if Version(each.version.public) == wanted]:
            return found[-1]
        older = [each for each in offered if each.version < wanted]
        nearest = older[-2:] + offered[len(older) : len(older) + 2]
    choices = ", ".join(str(each.version) for each in nearest)
    raise UsageError(f"{package} has no release {name!r}: the nearest are {choices}")


def choose_releases(package: str, wanted: Sequence[str]) -> list[Release]:
    """Find the wanted releases. Each is a name, or an inclusive range A..B that may lack an end."""
    chosen: set[Release] = set()
    for text in (part.strip() for each in wanted for part in each.split(",") if part.strip()):
        if ".." not in text:
            chosen.add(find_release(package, text))
            continue
        first, last = (find_release(package, end) if end else None for end in text.split("..", 1))
        if first and last and first.version > last.version:
            raise UsageError(f"the range {text} is reversed: write {last.version}..{first.version}")
        chosen |= {end for end in (first, last) if end}
        chosen |= {
            each
            for each in list_releases(package)
            if each.offered and (first or each).version <= each.version <= (last or each).version
        }
    if not chosen:
        raise UsageError(f"that names no release of {package}: give versions, or a range A..B")
    return sorted(chosen, key=lambda each: each.version)


def _release(version: Version, files: list[tuple[bool, File]]) -> Release:
    """Describe a release from its files. Only the files that an index lists can be yanked."""
    yanks = [file.is_yanked for listed, file in files if listed]
    dates = [file.upload_time.date() for _, file in files if file.upload_time]
    usable = any(_admits_this_python(file) for _, file in files)
    return Release(version, min(dates, default=None), bool(yanks) and all(yanks), usable)


def _admits_this_python(file: File) -> bool:
    try:
        return platform.python_version() in SpecifierSet(
            file.requires_python or "", prereleases=True
        )
    except InvalidSpecifier:
        return True


def _files(package: str, place: str) -> Iterator[File]:
    address = urlsplit(place)
    try:
        if address.scheme in ("http", "https"):
            files = _fetch(package, place)
        else:
            files = _read(package, Path(url2pathname(address.path) if address.scheme else place))
    except (OSError, ValueError, pypi_simple.UnsupportedContentTypeError) as error:
        response = getattr(error, "response", None)
        why = type(error).__name__ if response is None else f"HTTP {response.status_code}"
        raise Unreachable(f"{without_credentials(place)} cannot be reached ({why})") from error
    return (file for file in files if canonical_name(file.project or "") == package)


def _fetch(package: str, url: str) -> list[File]:
    with _get(url) as response:
        if response.status_code == requests.codes.not_found:
            return []
        # PyTorch's index refuses the names that it lacks. Bad credentials lose the front page too.
        if response.status_code == requests.codes.forbidden and url.endswith(f"/{package}/"):
            with _get(url.removesuffix(f"{package}/")) as front:
                if front.ok:
                    return []
        response.raise_for_status()
        return pypi_simple.ProjectPage.from_response(response, package).packages


def _get(url: str) -> requests.Response:
    """Request a page. Its body is downloaded only if it is read."""
    sources, address = user_sources(), urlsplit(url)
    trusted = {address.hostname, f"{address.hostname}:{address.port}"} & {
        *sources.listed("UV_INSECURE_HOST")
    }
    return requests.get(
        url,
        headers={"Accept": pypi_simple.ACCEPT_JSON_PREFERRED},
        timeout=_TIMEOUT,
        verify=not trusted and sources.variables.get("SSL_CERT_FILE", True),
        stream=True,
    )


def _read(package: str, path: Path) -> list[File]:
    """List the files in a page of links, a folder with such a page, or a folder of wheels."""
    path = path.expanduser()
    page = path / "index.html" if path.is_dir() else path
    linked = (
        pypi_simple.ProjectPage.from_html(package, page.read_bytes()).packages
        if page.is_file()
        else []
    )
    links = (pypi_simple.Link(each.name, each.name, {}) for each in path.glob("*.*"))
    return linked + [File.from_link(link, package) for link in links]
