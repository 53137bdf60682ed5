"""What the plugin assumes of asv's internals. Check these before widening the range of asv."""

import inspect

import pytest
from asv import runner
from asv.benchmarks import Benchmarks
from asv.build_cache import BuildCache
from asv.commands import Command, asv_profiling, compare, continuous, find, run
from asv.commands.publish import Publish
from asv.environment import Environment
from asv.plugins.git import Git
from asv.results import Results


@pytest.mark.parametrize(
    ("function", "parameters"),
    [
        (
            runner.run_benchmarks,
            "benchmarks env results show_stderr quick profile extra_params record_samples "
            "append_samples run_rounds launch_method",
        ),
        (runner.Spawner.run, "self name params_str profile_path result_file_name timeout cwd"),
        (Benchmarks.discover, "conf repo environments commit_hash regex check"),
        (Environment.__init__, "self conf python requirements tagged_env_vars"),
        (Environment.install_project, "self conf repo commit_hash"),
        (BuildCache.__init__, "self conf root"),
        (Publish.run, "conf range_spec pull"),
        (Git.get_hashes_from_range, "self range_spec"),
        (Results.__init__, "self params requirements commit_hash date python env_name env_vars"),
        (compare.unroll_result, "benchmark_name params values"),
    ],
)
def test_signatures(function, parameters):
    assert list(inspect.signature(function).parameters) == parameters.split()


def test_the_fields_of_a_result():
    fields = ("result", "samples", "number", "errcode", "stderr", "profile")
    assert runner.BenchmarkResult._fields == fields


def test_the_names_that_are_replaced_are_the_ones_that_commands_use():
    for module in (run, find, asv_profiling):
        assert module.run_benchmarks is runner.run_benchmarks
    assert continuous.Run is run.Run
    assert "get_spawner" in runner.run_benchmarks.__code__.co_names
    assert "unroll_result" in compare.Compare.print_table.__code__.co_names


def test_plugins_are_loaded_before_the_command_is_looked_up():
    source = inspect.getsource(Command.run_from_args)
    assert source.index("import_plugin") < source.index("cls.run_from_conf_args")
