"""NVIDIA GPUs, through NVML. Any call may be "not supported" on a given card or driver."""

from collections.abc import Callable, Sequence
from typing import Any

import pynvml

from runners.probes.gpu import Reading, Tenant

# Idling and reaching the power cap are left out: every healthy GPU does both.
THROTTLING = {
    0x08: "hardware slowdown",
    0x20: "too hot",
    0x40: "too hot",
    0x80: "power brake",
}


class NvidiaGpu:
    def __init__(self, index: int, handle: object) -> None:
        self._handle = handle
        self.index = index
        self.identity: str = _ask(pynvml.nvmlDeviceGetUUID, handle) or f"nvidia-{index}"
        self.name: str = _ask(pynvml.nvmlDeviceGetName, handle) or "NVIDIA GPU"
        self.memory_bytes: float | None = getattr(self._memory(), "total", None)

    def read(self) -> Reading:
        handle = self._handle
        reasons = _ask(pynvml.nvmlDeviceGetCurrentClocksEventReasons, handle)
        if reasons is None:
            reasons = _ask(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons, handle) or 0
        rates = _ask(pynvml.nvmlDeviceGetUtilizationRates, handle)
        return Reading(
            memory_bytes=getattr(self._memory(), "used", None),
            utilisation=_times(getattr(rates, "gpu", None), 0.01),
            clock_hz=_times(_ask(pynvml.nvmlDeviceGetClockInfo, handle, pynvml.NVML_CLOCK_SM), 1e6),
            temperature_c=_ask(pynvml.nvmlDeviceGetTemperature, handle, pynvml.NVML_TEMPERATURE_GPU),
            power_w=_times(_ask(pynvml.nvmlDeviceGetPowerUsage, handle), 1e-3),
            energy_j=_times(_ask(pynvml.nvmlDeviceGetTotalEnergyConsumption, handle), 1e-3),
            throttling=tuple(sorted({word for bit, word in THROTTLING.items() if reasons & bit})),
        )

    def tenants(self) -> list[Tenant]:
        drawing = _ask(pynvml.nvmlDeviceGetGraphicsRunningProcesses, self._handle) or []
        computing = _ask(pynvml.nvmlDeviceGetComputeRunningProcesses, self._handle) or []
        # Desktops and browsers are in both lists, and are not there to compute.
        found = {each.pid: Tenant(each.pid, each.usedGpuMemory, computes=True) for each in computing}
        found |= {each.pid: Tenant(each.pid, each.usedGpuMemory, computes=False) for each in drawing}
        return list(found.values())

    def conditions(self) -> dict[str, str]:
        cuda = _ask(pynvml.nvmlSystemGetCudaDriverVersion)
        limit_mw = _ask(pynvml.nvmlDeviceGetEnforcedPowerLimit, self._handle)
        found = {
            "driver": _ask(pynvml.nvmlSystemGetDriverVersion),
            "cuda": cuda and f"{cuda // 1000}.{cuda % 1000 // 10}",
            "gpu_power_limit": limit_mw and f"{limit_mw / 1000:.0f} W",
        }
        return {name: value for name, value in found.items() if value}

    def environment(self, indices: Sequence[int]) -> dict[str, str]:
        # CUDA puts the fastest card first unless told to count as NVML does. Older vLLM rejects UUIDs.
        return {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": ",".join(map(str, indices))}

    def _memory(self) -> object:
        """Only the second version leaves out what the driver reserves for itself."""
        newer = _ask(pynvml.nvmlDeviceGetMemoryInfo, self._handle, pynvml.nvmlMemory_v2)
        return newer or _ask(pynvml.nvmlDeviceGetMemoryInfo, self._handle)


def find() -> list[NvidiaGpu]:
    """A machine without the driver has none. A driver that is there but broken is the caller's to report."""
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        if error.value in (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED):
            return []
        raise OSError(f"NVIDIA's driver does not answer ({error})") from error
    count = _ask(pynvml.nvmlDeviceGetCount) or 0
    handles = {index: _ask(pynvml.nvmlDeviceGetHandleByIndex, index) for index in range(count)}
    return [NvidiaGpu(index, handle) for index, handle in handles.items() if handle is not None]


def _ask(function: Callable[..., Any], *arguments: object) -> Any:
    try:
        return function(*arguments)
    except (pynvml.NVMLError, pynvml.NVMLLibraryMismatchError):
        return None


def _times(value: float | None, factor: float) -> float | None:
    return None if value is None else value * factor
