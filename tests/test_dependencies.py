"""pyproject.toml, constraints.txt and the source's imports agree."""

import ast
import runpy
import sys
import tomllib
from importlib.metadata import packages_distributions

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support import ROOT

PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
BOOTSTRAP = runpy.run_path(str(ROOT / "bootstrap.py"))


def by_name(lines):
    return {canonicalize_name(requirement.name): requirement for requirement in map(Requirement, lines)}


def declared(*, dev):
    lines = list(PYPROJECT["project"]["dependencies"])
    for extra, more in PYPROJECT["project"]["optional-dependencies"].items():
        if dev or extra != "dev":
            lines += more
    return by_name(lines)


def pinned(minor):
    python = {"python_version": f"3.{minor}", "python_full_version": f"3.{minor}.0"}
    lines = (ROOT / "constraints.txt").read_text(encoding="utf-8").splitlines()
    pins = [Requirement(line) for line in lines if not line.startswith("#")]
    return {pin.name: str(pin.specifier).removeprefix("==") for pin in pins if applies(pin, python)}


def applies(requirement, python=None):
    return requirement.marker is None or requirement.marker.evaluate(python)


def imported_modules(folder, without=None):
    for path in folder.rglob("*.py"):
        if without in path.parents:
            continue
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.level == 0:
                yield node.module


def test_every_library_that_the_source_imports_is_declared():
    packages = [ROOT / folder for folder in PYPROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]]
    imported = {module.partition(".")[0] for package in packages for module in imported_modules(package)}
    libraries = imported - sys.stdlib_module_names - {package.name for package in packages}
    providers = packages_distributions()
    names = declared(dev=False).keys()
    undeclared = [one for one in libraries if not names & set(map(canonicalize_name, providers.get(one, [one])))]
    assert not undeclared


@pytest.mark.parametrize("minor", range(BOOTSTRAP["OLDEST_PYTHON"][1], BOOTSTRAP["NEWEST_PYTHON"][1] + 1))
def test_every_python_has_a_tested_version_of_every_dependency(minor):
    versions = pinned(minor) | {"torch": BOOTSTRAP["TORCH"].removeprefix("torch==")}
    wanted = declared(dev=True) | by_name(["pip>=25.3", *PYPROJECT["build-system"]["requires"]])
    for name, requirement in wanted.items():
        if applies(requirement):
            assert name in versions and versions[name] in requirement.specifier, f"run .ci/pin for {name}"


def test_the_constraints_suit_any_build_of_torch():
    assert not [name for name in pinned(11) if name.startswith(("torch", "triton", "nvidia", "cuda", "setuptools"))]


def test_bootstrap_keeps_just_the_torch_releases_that_the_project_allows():
    allowed = declared(dev=False)["torch"].specifier
    for minor in range(30):
        kept = BOOTSTRAP["OLDEST_TORCH"] <= (2, minor) <= BOOTSTRAP["NEWEST_TORCH"]
        assert kept == (f"2.{minor}.0" in allowed)


THIN = tomllib.loads((ROOT / "host_adapter" / "pyproject.toml").read_text(encoding="utf-8"))


def test_the_thin_host_is_the_same_release_with_the_same_bounds():
    for key in ("name", "version", "description", "license", "requires-python", "scripts"):
        assert THIN["project"][key] == PYPROJECT["project"][key]
    extras = [line for lines in THIN["project"]["optional-dependencies"].values() for line in lines]
    assert by_name([*THIN["project"]["dependencies"], *extras]).items() <= declared(dev=False).items()


def test_the_thin_host_declares_just_what_the_host_imports():
    folders = (ROOT / "host_adapter" / "woodshed", ROOT / "schemas" / "woodshed_schemas")
    studio = folders[0] / "studio"
    imported = {module.partition(".")[0] for folder in folders for module in imported_modules(folder, studio)}
    libraries = imported - sys.stdlib_module_names - {folder.name for folder in folders}
    extras = [line for lines in THIN["project"]["optional-dependencies"].values() for line in lines]
    assert set(map(canonicalize_name, libraries)) == by_name([*THIN["project"]["dependencies"], *extras]).keys()


def test_both_wheels_hold_the_same_code_and_the_installer():
    whole, thin = (project["tool"]["hatch"]["build"]["targets"]["wheel"] for project in (PYPROJECT, THIN))
    wanted = {f"../{source}": place for source, place in whole["force-include"].items()}
    wanted |= {f"../{folder}": folder.split("/")[1] for folder in whole["packages"] if "host_adapter" not in folder}
    assert wanted.items() <= thin["force-include"].items()
    assert all((ROOT / "host_adapter" / source).exists() for source in thin["force-include"])
