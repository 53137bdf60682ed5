"""What tunewatch assumes of asv's internals. Check these before widening the range of asv."""

import ast
import inspect
import re

import pytest
from asv import environment, runner, util
from asv.benchmarks import Benchmarks
from asv.build_cache import BuildCache
from asv.commands import Command, asv_profiling, compare, continuous, find, preview, run
from asv.commands.publish import Publish
from asv.config import Config
from asv.environment import Environment, ExistingEnvironment
from asv.machine import Machine
from asv.plugins.git import Git
from asv.results import Results
from projects import ROOT

from tunewatch.asv import result_files
from tunewatch.suite.config import DEFAULTS

RUN_BENCHMARKS = (
    "benchmarks env results show_stderr quick profile extra_params record_samples append_samples "
    "run_rounds launch_method"
)
# The plugin replaces these, and so must take their parameters.
PATCHED = [
    (run, "run_benchmarks", RUN_BENCHMARKS),
    (find, "run_benchmarks", RUN_BENCHMARKS),
    (asv_profiling, "run_benchmarks", RUN_BENCHMARKS),
    (runner, "get_spawner", "env benchmark_dir launch_method"),
    (run.Run, "run_from_conf_args", "conf args kwargs"),
    (continuous, "Run", ""),
    (compare, "unroll_result", "benchmark_name params values"),
    (Benchmarks, "discover", "conf repo environments commit_hash regex check"),
    (Machine, "load", "interactive force_interactive _path machine_name use_defaults kwargs"),
    (Git, "get_hashes_from_range", "self range_spec"),
    (util, "write_json", "path data api_version compact"),
    (Results, "load_data", "self result_dir"),
    (Results, "save", "self result_dir"),
    (Results, "get_result_value", "self key params"),
    (Results, "remove_samples", "self key selected_idx"),
    (Results, "set_build_duration", "self value"),
    (
        Results,
        "add_result",
        "self benchmark result started_at duration record_samples append_samples selected_idx",
    ),
    (preview.http.server.SimpleHTTPRequestHandler, "translate_path", "self path"),
]
# tunewatch calls or overrides these.
USED = [
    (runner.Spawner, "run", "self name params_str profile_path result_file_name timeout cwd"),
    (runner, "log_benchmark_result", "results benchmark show_stderr"),
    (Benchmarks, "__init__", "self conf benchmarks regex"),
    (Benchmarks, "check_tree", "root require_init_py"),
    (BuildCache, "__init__", "self conf root"),
    (Environment, "__init__", "self conf python requirements tagged_env_vars"),
    (Environment, "install_project", "self conf repo commit_hash"),
    (environment, "get_env_name", "tool_name python requirements tagged_env_vars build"),
    (environment, "iter_matrix", "environment_type pythons conf explicit_selection"),
    (environment, "_parse_matrix_entries", "entries"),
    (Publish, "run", "conf range_spec pull"),
    (Results, "__init__", "self params requirements commit_hash date python env_name env_vars"),
    (util, "interpolate_command", "command variables"),
]
# tunewatch reads these private attributes, which the classes set as they are made.
PRIVATE = [
    (Environment, "_install_timeout"),
    (Environment, "_global_env_vars"),
    (Environment, "_tagged_env_vars"),
    (ExistingEnvironment, "_executable"),
    (Results, "_filename"),
    (Results, "_env_vars"),
    (Results, "_requirements"),
]


@pytest.mark.parametrize(("owner", "name", "parameters"), PATCHED + USED)
def test_signatures(owner, name, parameters):
    assert list(inspect.signature(getattr(owner, name)).parameters) == parameters.split()


@pytest.mark.parametrize(("owner", "name"), PRIVATE)
def test_private_attributes(owner, name):
    assert f"self.{name} = " in inspect.getsource(owner.__init__)


def names_reached_for(source):
    """Yield what a module patches, and the private names that it uses and does not define."""
    nodes = list(ast.walk(ast.parse(source)))
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    stored = [node for node in attributes if isinstance(node.ctx, ast.Store)]
    own = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    own |= {node.attr for node in stored if ast.unparse(node.value) == "self"}
    yield from (
        node.attr for node in attributes if re.match("_[a-z]", node.attr) and node.attr not in own
    )
    yield from (
        node.attr for node in stored if ast.unparse(node.value) not in ("self", "conf", "args")
    )
    for call in (node for node in nodes if isinstance(node, ast.Call)):
        if ast.unparse(call.func) == "mock.patch.object":
            yield ast.literal_eval(call.args[1])
        elif ast.unparse(call.func) == "mock.patch.multiple":
            yield from (keyword.arg for keyword in call.keywords if keyword.arg)


def test_every_patched_or_private_name_is_listed_here():
    files = [file for name in ("asv", "suite") for file in ROOT.glob(f"src/tunewatch/{name}/*.py")]
    found = {name for file in files for name in names_reached_for(file.read_text())}
    found |= set(result_files._CHANGES)
    # One is tunewatch's own mark on asv's results, and the others belong to Python.
    found -= {"_unsaved", "_replace", "propagate"}
    listed = {row[1] for row in PATCHED + USED + PRIVATE}
    assert {row[1] for row in PATCHED + PRIVATE} <= found <= listed


def test_the_fields_of_a_result():
    fields = ("result", "samples", "number", "errcode", "stderr", "profile")
    assert runner.BenchmarkResult._fields == fields


def test_the_names_that_are_replaced_are_the_ones_that_commands_use():
    for module in (run, find, asv_profiling):
        assert module.run_benchmarks is runner.run_benchmarks
    assert continuous.Run is run.Run
    assert "get_spawner" in runner.run_benchmarks.__code__.co_names
    assert "unroll_result" in compare.Compare.print_table.__code__.co_names


def test_continuous_passes_its_head_first_and_gets_back_what_was_run():
    source = inspect.getsource(continuous.Continuous.run)
    assert "commit_hashes = [head, parent]" in source and "_returns=run_objs" in source
    returned = re.findall(r"_returns\['(\w+)'\] =", inspect.getsource(run.Run.run))
    assert {"benchmarks", "environments"} <= set(returned)


def test_plugins_are_loaded_before_the_command_is_looked_up():
    source = inspect.getsource(Command.run_from_args)
    assert source.index("import_plugin") < source.index("cls.run_from_conf_args")


def test_our_copy_of_the_defaults_is_asvs():
    assert {key: getattr(Config(), key) for key in DEFAULTS} == DEFAULTS
