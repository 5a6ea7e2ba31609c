"""A runner's settings as the flags of `paceline runner`, for those who start one."""

from core.hosts import HostSettings


def runner_arguments(server: str, testbed: str, settings: HostSettings) -> list[str]:
    arguments = ["runner", f"--server={server}", f"--testbed={testbed}"]
    for name, value in settings.model_dump(mode="json", exclude_unset=True, exclude_none=True).items():
        flag = f"--{name.replace('_', '-')}"
        if isinstance(value, bool):
            arguments += [flag] * value
        elif not isinstance(value, list):
            arguments.append(f"{flag}={value}")
        elif name in ("gpus", "cores", "build_cores"):
            arguments.append(f"{flag}={','.join(map(str, value)) or 'none'}")
        else:
            arguments += [f"{flag}={each}" for each in value]
    return arguments
