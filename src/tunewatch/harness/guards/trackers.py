"""Switch off experiment trackers and pushes to the hub, so that a script runs past them.

The gateway would block their requests anyway, but the clients cannot handle its empty answers.
Artifacts are still downloaded from the real server.
"""

import functools
import os
import sys
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import Any

from tunewatch.core.launch import Plan
from tunewatch.harness.watching.patches import Function, wrap_on_import

_MLFLOW_VARIABLE = "MLFLOW_TRACKING_URI"
_USERS_MLFLOW_VARIABLE = "TUNEWATCH_MLFLOW_URI"
# `load_model` calls the last of these functions, in every MLflow flavour.
_MLFLOW_DOWNLOADS = (
    "mlflow.artifacts:download_artifacts",
    "mlflow.artifacts:list_artifacts",
    "mlflow.tracking.artifact_utils:_download_artifact_from_uri",
)
_HUB_UPLOADS = (
    "create_commit",
    "upload_file",
    "upload_folder",
    "upload_large_folder",
    "preupload_lfs_files",
)


def tracker_variables(scratch: str, variables: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that make each tracker do nothing, or write to the scratch folder."""
    return {
        "WANDB_MODE": "disabled",
        _MLFLOW_VARIABLE: f"sqlite:///{scratch}/mlflow.db",
        _USERS_MLFLOW_VARIABLE: variables.get(_MLFLOW_VARIABLE, ""),
        "COMET_START_ONLINE": "0",
        "COMET_OFFLINE_DIRECTORY": scratch,
        "NEPTUNE_MODE": "debug",
        "CLEARML_OFFLINE_MODE": "1",
        "SWANLAB_MODE": "disabled",
        "TRACKIO_DIR": scratch,
        "HF_HUB_DISABLE_TELEMETRY": "1",
    }


def silence_trackers() -> None:
    wrappers: dict[str, Callable[[Function], Function]] = {
        # The Trainer then acts as if `report_to` were empty.
        "transformers.trainer:get_reporting_integration_callbacks": lambda _: lambda *_, **__: [],
        "wandb:init": _disabled_run,
        "wandb:login": lambda _: _remember_wandb_key,
        "mlflow:set_tracking_uri": lambda _: _remember_mlflow_server,
        **dict.fromkeys(_MLFLOW_DOWNLOADS, _from_users_mlflow),
        "mlflow.tracking.client:MlflowClient.download_artifacts": _with_users_mlflow_client,
    }
    for owner in ("", "HfApi."):
        wrappers[f"huggingface_hub.hf_api:{owner}create_repo"] = _pretended_repository
        wrappers |= {f"huggingface_hub.hf_api:{owner}{n}": _skipped_upload for n in _HUB_UPLOADS}
    for name, wrapper in wrappers.items():
        wrap_on_import(name, wrapper)


def _disabled_run(init: Function) -> Function:
    def start(*arguments: Any, **options: Any) -> Any:
        wandb, run = sys.modules["wandb"], init(*arguments, **options | {"mode": "disabled"})
        place = {name: options[name] for name in ("entity", "project") if options.get(name)}

        # A disabled run fetches no artifact. wandb's API does, and records no use of it.
        def use_artifact(artifact_or_name: Any, type: str | None = None, **_: object) -> Any:
            if not isinstance(artifact_or_name, str):
                return artifact_or_name
            return wandb.Api(place).artifact(artifact_or_name, type)

        run.use_artifact = vars(wandb)["use_artifact"] = use_artifact
        run.use_model = lambda name: use_artifact(name).file()
        return run

    return start


def _remember_wandb_key(
    *_: object, key: str | None = None, host: str | None = None, **__: object
) -> bool:
    given = {"WANDB_API_KEY": key, "WANDB_BASE_URL": host}
    os.environ.update({name: value for name, value in given.items() if value})
    return True


def _remember_mlflow_server(uri: object) -> None:
    os.environ[_USERS_MLFLOW_VARIABLE] = str(uri or "")


def _from_users_mlflow(download: Function) -> Function:
    @functools.wraps(download)
    def download_from_there(*arguments: Any, **options: Any) -> Any:
        before, os.environ[_MLFLOW_VARIABLE] = (
            os.environ.get(_MLFLOW_VARIABLE, ""),
            os.environ[_USERS_MLFLOW_VARIABLE],
        )
        try:
            return download(*arguments, **options)
        finally:
            os.environ[_MLFLOW_VARIABLE] = before

    return download_from_there


def _with_users_mlflow_client(download: Function) -> Function:
    @_from_users_mlflow
    def download_from_there(client: Any, *arguments: Any, **options: Any) -> Any:
        is_ours = client.tracking_uri.endswith(f"{Plan.of_this_process().scratch}/mlflow.db")
        return download(type(client)() if is_ours else client, *arguments, **options)

    return download_from_there


def _pretended_repository(create: Function) -> Function:
    @functools.wraps(create)
    def pretend(*arguments: Any, **options: Any) -> Any:
        hub = sys.modules["huggingface_hub.hf_api"]
        name = options.get("repo_id") or next(each for each in arguments if isinstance(each, str))
        return hub.RepoUrl(name if "/" in name else f"nobody/{name}")

    return pretend


def _skipped_upload(upload: Function) -> Function:
    @functools.wraps(upload)
    def skip(*_: Any, **options: Any) -> Any:
        done: Future[None] = Future()
        done.set_result(None)
        return done if options.get("run_as_future") else None

    return skip
