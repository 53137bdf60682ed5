"""What moves along with a package, and where it is then imported from."""

import json

import pytest
from index import USES_LIBRARY_LIGHTLY, library
from projects import packaged

from tunewatch.core.stack import installed_version

pytestmark = pytest.mark.outer


@pytest.fixture(autouse=True)
def _light(project):
    project.configure({"preload": []})
    project.commit({"benchmarks/cases.py": USES_LIBRARY_LIGHTLY})


def moved(project, side):
    project.tunewatch("list", "--with", side)
    found = project.folder.glob(".asv/env/overlays/*/lib/*/site-packages/*.dist-info")
    return sorted(each.stem for each in found)


def test_an_add_on_moves_with_torch(project, index):
    index.install("vision", "1.0", requires=[f"torch=={installed_version('torch')}"])
    index.release("torch", "2.99")
    index.release("vision", "2.0", requires=["torch==2.99"])
    index.release("vision", "3.0", requires=["torch==3.0"])
    assert moved(project, "torch==2.99") == ["torch-2.99", "vision-2.0"]


def test_torch_is_not_blamed_for_a_binary_that_cannot_move_with_it(project, index):
    linking = (
        "import importlib.metadata\nif importlib.metadata.version('torch') == '2.99':\n"
        "    raise ImportError(__file__ + ': undefined symbol: _ZN3c105Error')\n"
    )
    index.install("fastlib", "1.0", linking + library(), requires=["torch"])
    index.release("torch", "2.99")
    done = project.tunewatch("compare", "installed", "torch==2.99", "--json", code=3)
    (case,) = json.loads(done.stdout)["cases"]
    assert case["conclusion"] == "unknown"
    assert case["reason"].startswith("fastlib was built for another torch")


def test_kernels_moves_to_what_transformers_asks_for_in_an_extra(project, index):
    index.install("kernels", "0.19")
    index.release("kernels", "0.10")
    index.release("transformers", "9.0", requires=["kernels<0.11; extra == 'kernels'"])
    assert moved(project, "transformers==9.0") == ["kernels-0.10", "transformers-9.0"]


def test_datasets_follows_a_hub_client_that_an_old_transformers_brings(project, index):
    index.install("hub", "2.0")
    index.install("datasets", "5.0", requires=["hub>=2"])
    index.release("hub", "1.0")
    index.release("datasets", "4.0", requires=["hub>=1"])
    index.release("transformers", "9.0", requires=["hub<2"])
    assert moved(project, "transformers==9.0") == ["datasets-4.0", "hub-1.0", "transformers-9.0"]


def test_an_installed_version_that_is_not_pep_440_breaks_nothing(project, index):
    index.install("odd", "0.23ubuntu1")
    index.release("fastlib", "2.0")
    assert moved(project, "fastlib==2.0") == ["fastlib-2.0"]


@pytest.mark.parametrize("installed", ["fastlib/__init__.py", "fastlib/other.py"])
def test_a_namespace_package_wins_over_the_installed_one(project, index, installed):
    files = {installed: "", "fastlib/sizes.py": library(), "fastlib/only_later.py": ""}
    index.install("fastlib", "1.0", files)
    index.release("fastlib", "0.3", {"fastlib/sizes.py": library(size=3000)})
    source = USES_LIBRARY_LIGHTLY.replace("from fastlib", "from fastlib.sizes")
    project.write("benchmarks/cases.py", source)
    project.write("benchmarks/later.py", source.replace(".sizes", ".only_later"))
    old, later = project.results("--with", "fastlib==0.3", code=1)
    assert (old["metrics"]["peak_memory"], old["versions"]["fastlib"]) == (3000, "0.3")
    assert "No module named 'fastlib.only_later'" in later["reason"]


def test_a_namespace_that_other_packages_share_stays_open(project, index):
    index.install("neighbour", "1.0", {"space/neighbour/__init__.py": "FACTOR = 2"})
    index.install("fastlib", "1.0", {"space/fast/__init__.py": "", "space/fast/a.py": library()})
    index.release("fastlib", "0.3", {"space/fast/a.py": library(size=3000)})
    both = "import space.neighbour; from space.fast.a"
    project.write("benchmarks/cases.py", USES_LIBRARY_LIGHTLY.replace("from fastlib", both))
    assert project.results("--with", "fastlib==0.3")[0]["metrics"]["peak_memory"] == 3000


def test_a_build_with_the_installed_version_must_come_from_its_overlay(project, index, tmp_path):
    index.install("fastlib", "1.0", library())
    project.write("libs/pyproject.toml", packaged("fastlib"))
    project.write("libs/fastlib/__init__.py", library(size=3000))
    project.configure({"preload": [], "requirements": "requirements.txt"})
    project.write("requirements.txt", "./libs")
    shadowed = f"import sys; sys.path.insert(0, {str(index.installed)!r}); from fastlib"
    project.write("benchmarks/cases.py", USES_LIBRARY_LIGHTLY.replace("from fastlib", shadowed))
    (result,) = project.results(code=3)
    assert result["reason"].endswith("it imported 1.0 from outside its overlay")


def test_a_moved_torch_finds_the_cuda_libraries_that_stay(project, index):
    for name in ("nccl", "cublas"):
        index.install(f"nvidia_{name}", "1", {f"nvidia/cu/lib/lib{name}.so.1": "installed"})
    index.release("nvidia_cublas", "2", {"nvidia/cu/lib/libcublas.so.2": "moved"})
    index.files["nvidia-cublas", "2"] = index.files["nvidia_cublas", "2"]
    index.release("torch", "2.99", requires=["nvidia-nccl==1", "nvidia-cublas==2"])
    assert moved(project, "torch==2.99") == ["nvidia_cublas-2", "torch-2.99"]
    beside = project.folder.glob(".asv/env/overlays/*/lib/*/site-packages/nvidia/cu/lib/*")
    assert {each.name: each.read_text() for each in beside} == {
        "libnccl.so.1": "installed",
        "libcublas.so.2": "moved",
    }


def test_a_torch_that_does_not_link_is_itself_at_fault(project, index):
    index.install("fastlib", "1.0", {"fastlib/__init__.py": library()}, requires=["torch"])
    index.release("torch", "2.99", "raise ImportError('libnccl.so: cannot open shared object')")
    project.write(
        "benchmarks/cases.py",
        USES_LIBRARY_LIGHTLY.replace("from fastlib", "import torch; from fastlib"),
    )
    (result,) = project.results("--with", "torch==2.99", code=3)
    assert result["reason"].startswith("torch does not import")
