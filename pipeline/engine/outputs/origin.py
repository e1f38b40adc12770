"""Where this Quantini came from. It is on no package index, so its name and version would not fetch it again."""

import json
import re
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

import pipeline
from pipeline.engine.digest import digest
from pipeline.support.process import run_program

_PACKAGE = Path(pipeline.__file__).parent
_NOT_CODE = {"__pycache__", "example"}
_GIT_SECONDS = 10


@cache
def code_hash(package: Path = _PACKAGE) -> str:
    """The same for a checkout and for a wheel built from it."""
    return digest(_code_in(package))


@cache
def source_url() -> str:
    """A URL from which pip installs this code, as exact as is known; empty if none is."""
    if (_PACKAGE.parent / "pyproject.toml").is_file():
        return _checkout_url(_PACKAGE.parent)
    recorded = _direct_url()
    url = _without_credentials(recorded.get("url", ""))
    if vcs := recorded.get("vcs_info"):
        return f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    if sha256 := recorded.get("archive_info", {}).get("hashes", {}).get("sha256"):
        return f"{url}#sha256={sha256}"
    folder = Path(url2pathname(urlsplit(url).path))
    if "dir_info" in recorded and (folder / "pipeline").is_dir() and code_hash(folder / "pipeline") == code_hash():
        return _checkout_url(folder)
    return url


def _direct_url() -> dict[str, Any]:
    """What the installer recorded, by PEP 610."""
    with suppress(metadata.PackageNotFoundError, ValueError):
        return dict(json.loads(metadata.distribution("quantini").read_text("direct_url.json") or "{}"))
    return {}


def _checkout_url(folder: Path) -> str:
    """The commit, if that is the code; at the remote, if the remote has it."""
    commit = _git(folder, "rev-parse", "HEAD") if (folder / ".git").exists() else None
    if not commit or _git(folder, "status", "--porcelain", "pipeline", "pyproject.toml") != "":
        return folder.as_uri()
    pushed = _git(folder, "branch", "--remotes", "--contains", commit, "--list", "origin/*")
    remote = pushed and _git(folder, "remote", "get-url", "origin")
    remote = re.sub(r"^([\w.-]+@[\w.-]+):", r"ssh://\1/", remote or "")  # Git's short form is no URL.
    return f"git+{_without_credentials(remote) if '://' in remote else folder.as_uri()}@{commit}"


def _git(folder: Path, *arguments: str) -> str | None:
    done = run_program(["git", "--no-optional-locks", "-C", str(folder), *arguments], _GIT_SECONDS)
    return None if done.returncode else done.stdout.strip()


def _without_credentials(url: str) -> str:
    """A token would travel with every run's folder. SSH needs its user's name, which is no secret."""
    parts = urlsplit(url)
    user = f"{parts.username}@" if parts.scheme == "ssh" and parts.username else ""
    return parts._replace(netloc=user + parts.netloc.rpartition("@")[2], query="").geturl()


def _code_in(folder: Path) -> dict[str, object]:
    paths = sorted(path for path in folder.iterdir() if path.name not in _NOT_CODE and not path.name.startswith("."))
    return {path.name: _code_in(path) if path.is_dir() else path for path in paths}
