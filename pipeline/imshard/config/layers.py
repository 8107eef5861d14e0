"""Resolve settings: arguments, then IMSHARD_* variables, then a file, then the store, then defaults."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from copy import deepcopy
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml

from imshard.config.checking import build_record, nearest
from imshard.config.settings import Config, Options
from imshard.errors import UsageError

Layer = dict[str, Any]
"""Values by dotted key."""

_PREFIX = "IMSHARD_"
_DESCRIPTOR_SETS = ("descriptors", "teacher")
_LISTS = ("sources", "include", "exclude")


def read_layers(
    settings: Mapping[str, Any] | None = None, file: str | os.PathLike[str] | None = None, **flags: Any
) -> list[Layer]:
    """What the user asked for, lowest precedence first. Flags win over `settings`; one that is None was not given."""
    arguments = {**(settings or {}), **{key: value for key, value in flags.items() if value is not None}}
    variables = {
        name.removeprefix(_PREFIX).lower().replace("__", "."): value
        for name, value in os.environ.items()
        if name.startswith(_PREFIX) and value
    }
    named = variables.pop("config", None)
    given = {key: os.fspath(value) if isinstance(value, os.PathLike) else value for key, value in arguments.items()}
    return [_file_layer(file or named), {key: _parse(text) for key, text in variables.items()}, given]


def parse_assignments(assignments: Iterable[str]) -> Layer:
    """Read `a.b=value` strings."""
    layer = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals or not key.strip():
            raise UsageError(f"--set takes KEY=VALUE, such as projection.dimensions=64, not '{assignment}'.")
        layer[key.strip()] = _parse(text.strip())
    return layer


def resolve(layers: Iterable[Layer], stored: Options | None = None) -> Config:
    """Lay the user's settings over those that the store was built with, or over the defaults."""
    values: Options = deepcopy(stored) if stored else {}
    if not stored:
        _switch_profile(values, Config.model_fields["profile"].default)
    for layer in layers:
        if (profile := str(layer.get("profile") or values["profile"]).lower()) != values["profile"]:
            _switch_profile(values, profile)
        _apply(values, layer | {"profile": profile})
    return build_record(Config, values)


def profile_names() -> list[str]:
    """The bundles of settings that ship with imshard."""
    return sorted(file.name.removesuffix(".yaml") for file in (files("imshard.config") / "profiles").iterdir())


def _profile(name: str) -> Layer:
    if name not in profile_names():
        raise UsageError(f"Unknown profile '{name}'. {nearest(name, profile_names())}")
    return dict(yaml.safe_load((files("imshard.config") / "profiles" / f"{name}.yaml").read_text("utf-8")))


def _switch_profile(values: Options, name: str) -> None:
    if "profile" in values:
        _withdraw(values, _profile(values["profile"]))
    _apply(values, {"teacher": {}, **_profile(name), "profile": name})


def _withdraw(values: Options, bundle: Options) -> None:
    """Take out what a profile set, and leave what the user set."""
    for key, value in bundle.items():
        if isinstance(value, dict) and isinstance(values.get(key), dict):
            _withdraw(values[key], value)
        elif values.get(key) == value:
            values.pop(key, None)


def _apply(values: Options, layer: Layer) -> None:
    for key, value in sorted(layer.items(), key=lambda item: (str(item[0]).count("."), str(item[0]))):
        if key in _DESCRIPTOR_SETS:
            chosen = _descriptor_set(key, value)
            if key == "descriptors" and set(chosen) != set(values.get(key, {})) and "teacher" not in layer:
                values["teacher"] = {}  # A teacher belongs with the descriptors that it was chosen for.
            values[key] = {name: values.get(key, {}).get(name, {}) | options for name, options in chosen.items()}
        elif key in _LISTS and isinstance(value, str):
            values[key] = [value]
        else:
            _assign(values, str(key).split("."), value)
    for key in _DESCRIPTOR_SETS:
        values[key] = {name: options for name, options in values[key].items() if options is not None}


def _descriptor_set(key: str, value: Any) -> dict[str, Options]:
    if isinstance(value, str):
        value = [name.strip() for name in value.split(",")]
    if isinstance(value, list | tuple) and all(isinstance(name, str) for name in value):
        value = dict.fromkeys(value)
    if not isinstance(value or {}, dict) or not all(isinstance(each or {}, dict) for each in (value or {}).values()):
        raise UsageError(f"Setting '{key}' takes names, or names with options such as {{hog: {{weight: 2}}}}.")
    return {name: options or {} for name, options in (value or {}).items()}


def _assign(values: Options, path: list[str], value: Any) -> None:
    key, *rest = path
    if not rest and not isinstance(value, dict):
        if value is not None or not _is_section(key):
            values[key] = value
        return
    if not isinstance(values.get(key), dict):
        values[key] = {}
    if rest:
        _assign(values[key], rest, value)
    else:
        for inner, each in value.items():
            _assign(values[key], [str(inner)], each)


def _is_section(key: str) -> bool:
    """Whether `key` heads other keys. A heading whose keys are all commented out sets nothing."""
    return key in Config.model_fields and Config.model_fields[key].default_factory is not None


def _parse(text: str) -> Any:
    """Lists, mappings and null are YAML. The rest stays text, which the setting's own type then reads."""
    return _load_yaml(text, f"'{text}'") if text.startswith(("[", "{")) or text == "null" else text


def _load_yaml(text: str, origin: str) -> Any:
    try:
        return yaml.safe_load(text)
    except yaml.YAMLError as error:
        raise UsageError(f"{origin} is not valid YAML: {' '.join(str(error).split())}") from None


def _file_layer(named: str | os.PathLike[str] | None) -> Layer:
    path = Path(named or "config.yaml")
    if not named and not path.is_file():
        return {}
    try:
        content = path.read_bytes()
        text = content.decode(json.detect_encoding(content))
    except (OSError, UnicodeError) as error:
        raise UsageError(f"Cannot read the settings in {path} as UTF-8 text: {error}") from None
    if not named and not _is_ours(text):
        return {}
    values = _load_yaml(text, str(path)) or {}
    if not isinstance(values, dict):
        raise UsageError(f"{path} must hold settings as 'key: value' lines.")
    return values


def _is_ours(text: str) -> bool:
    """Many programs keep a config.yaml. Ours opens with a comment that names imshard, or has mostly our keys."""
    keys = re.findall(r"^[\"']?(\w+)[\w.\"']*\s*:", text, re.MULTILINE)
    known = sum(key.lower() in Config.model_fields for key in keys)
    return bool(re.match(r"\s*#.*imshard", text)) or 2 * known > len(keys)
