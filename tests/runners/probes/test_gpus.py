import pytest

from runners.probes import machine, sysfs
from runners.probes.gpu import Reading, Tenant
from tests.support.gpus import GIB


def test_a_reading_is_in_base_units(gpus):
    gpus.set(0, used=11 * GIB, reserved=GIB, percent=50, mhz=1410, celsius=61, milliwatts=250_000)
    gpus.set(0, millijoules=9_000_000_000, throttle=0x20 | 0x04 | 0x01)
    assert machine.find_gpus()[0].read() == Reading(10 * GIB, 0.5, 1.41e9, 61, 250, 9e6, ("too hot",))


def test_what_is_not_supported_is_none(gpus):
    (gpus.folder / "0.percent").unlink()
    (gpus.folder / "0.total").unlink()
    [gpu] = machine.find_gpus()
    assert (gpu.read(), gpu.tenants(), gpu.memory_bytes) == (Reading(), [], None)
    assert machine.hardware([gpu], [0])["gpu"] == "Stand-in"


def test_a_desktop_is_told_from_a_program_that_computes(gpus):
    gpus.set(0, computing=f"41 {GIB}\n42 {2**64 - 1}\n7 100", drawing="7 100")
    assert machine.find_gpus()[0].tenants() == [
        Tenant(41, GIB, True),
        Tenant(42, None, True),
        Tenant(7, 100, False),
    ]


def test_the_driver_is_a_condition_but_not_hardware(gpus):
    gpus.install(2)
    gpus.set(0, limit=700_000)
    found = machine.find_gpus()
    hardware, software = machine.hardware(found, [0]), machine.software(found, [0])
    assert (hardware["gpu"], hardware["gpus"], "driver" in hardware) == ("Stand-in (80 GiB)", "2", False)
    assert (software["driver"], software["cuda"], software["gpu_power_limit"]) == (
        "550.54.15",
        "12.4",
        "700 W",
    )


@pytest.mark.parametrize(("allowed", "indices"), [("1, 3", [1, 3]), ("GPU-2", [2]), ("", []), ("-1", [])])
def test_gpus_hidden_from_the_runner_stay_hidden(gpus, monkeypatch, allowed, indices):
    gpus.install(4)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", allowed)
    assert [gpu.index for gpu in machine.find_gpus()] == indices


def test_a_broken_driver_is_reported(gpus, caplog):
    gpus.set(0, init_error=18)
    assert machine.find_gpus() == []
    assert "version mismatch" in caplog.text


def write(folder, **files):
    folder.mkdir(parents=True)
    for name, content in files.items():
        (folder / name).write_text(f"{content}\n")


def test_an_amd_gpu(tmp_path):
    device = tmp_path / "class/drm/renderD128/device"
    write(device, mem_info_vram_total=64 * GIB, mem_info_vram_used=GIB, gpu_busy_percent=25, device="0x740f")
    write(device / "hwmon/hwmon3", power1_input=90_000_000, temp2_input=45_000, freq1_input=800_000_000)
    assert sysfs.find_amd(tmp_path) == []
    write(tmp_path / "class/kfd")
    [gpu] = sysfs.find_amd(tmp_path)
    assert (gpu.name, gpu.read()) == ("AMD GPU 0x740f", Reading(GIB, 0.25, 8e8, 45, 90))
    assert gpu.environment([0]) == {"ROCR_VISIBLE_DEVICES": "0"}


def test_gaudi_cards_are_numbered_by_module(tmp_path):
    write(tmp_path / "class/accel/accel0/device", module_id=5, device_type="GAUDI2", driver_ver="1.20")
    write(tmp_path / "class/accel/accel1/device", module_id=2, device_type="GAUDI2", driver_ver="1.20")
    cards = sysfs.find_gaudi(tmp_path)
    assert [(card.index, card.name, card.read()) for card in cards] == [
        (n, "GAUDI2", Reading()) for n in (2, 5)
    ]
    assert machine.visible(cards, {"HABANA_VISIBLE_MODULES": "5"}) == cards[1:]
