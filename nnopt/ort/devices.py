"""ONNX Runtime's names for devices and their memory. Any can be described, but only the CPU can be used."""

from __future__ import annotations

from collections.abc import Mapping
from enum import IntEnum


class OrtAllocatorType(IntEnum):
    INVALID = -1
    ORT_DEVICE_ALLOCATOR = 0
    ORT_ARENA_ALLOCATOR = 1


class OrtMemType(IntEnum):
    CPU_INPUT = -2
    CPU_OUTPUT = -1
    CPU = -1
    DEFAULT = 0


class OrtMemoryInfoDeviceType(IntEnum):
    CPU = 0
    GPU = 1
    FPGA = 2
    NPU = 3


class OrtDeviceMemoryType(IntEnum):
    DEFAULT = 0
    HOST_ACCESSIBLE = 5


class OrtDeviceVendorId(IntEnum):
    """The makers' numbers on the PCI bus."""

    NONE = 0
    AMD = 0x1002
    NVIDIA = 0x10DE
    ARM = 0x13B5
    MICROSOFT = 0x1414
    HUAWEI = 0x19E5
    QUALCOMM = 0x5143
    INTEL = 0x8086


_DIRECT_ML = 4
_DEVICES = {
    "cpu": (OrtMemoryInfoDeviceType.CPU, OrtDeviceVendorId.NONE),
    "gpu": (OrtMemoryInfoDeviceType.GPU, OrtDeviceVendorId.NONE),
    "webgpu": (OrtMemoryInfoDeviceType.GPU, OrtDeviceVendorId.NONE),
    "cuda": (OrtMemoryInfoDeviceType.GPU, OrtDeviceVendorId.NVIDIA),
    "npu": (OrtMemoryInfoDeviceType.NPU, OrtDeviceVendorId.NONE),
    "cann": (OrtMemoryInfoDeviceType.NPU, OrtDeviceVendorId.HUAWEI),
    "dml": (_DIRECT_ML, OrtDeviceVendorId.MICROSOFT),
}
"""The kind and the maker of the device that each name stands for."""


class OrtDevice:
    """It stands for both of ONNX Runtime's classes of this name: the one in Python, and the one in `capi`."""

    def __init__(self, device_type: int, mem_type: int, device_id: int, *, vendor_id: int = 0) -> None:
        self._type, self._mem_type, self._id, self._vendor_id = map(int, (device_type, mem_type, device_id, vendor_id))

    @staticmethod
    def make(ort_device_name: str, device_id: int, vendor_id: int = -1) -> OrtDevice:
        if (known := _DEVICES.get(ort_device_name.lower())) is None:
            raise RuntimeError(f"there is no kind of device named {ort_device_name!r}")
        kind, maker = known
        return OrtDevice(kind, OrtDevice.default_memory(), device_id, vendor_id=maker if vendor_id < 0 else vendor_id)

    @staticmethod
    def cpu() -> int:
        return int(OrtMemoryInfoDeviceType.CPU)

    @staticmethod
    def cuda() -> int:
        return int(OrtMemoryInfoDeviceType.GPU)

    @staticmethod
    def default_memory() -> int:
        return int(OrtDeviceMemoryType.DEFAULT)

    def device_type(self) -> int:
        return self._type

    def device_id(self) -> int:
        return self._id

    def device_vendor_id(self) -> int:
        return self._vendor_id

    def device_mem_type(self) -> int:
        return self._mem_type

    def _get_c_device(self) -> OrtDevice:
        """Programs call this to get a device for a `SessionIOBinding`."""
        return self


def require_cpu(device: str | OrtDevice) -> None:
    kind = (OrtDevice.make(device, 0) if isinstance(device, str) else device).device_type()
    if kind != OrtDevice.cpu():
        named = repr(device) if isinstance(device, str) else f"of the kind {kind}"
        raise RuntimeError(f"the device is {named}, but nnopt has only the CPU")


class OrtMemoryInfo:
    def __init__(self, name: str, allocator_type: OrtAllocatorType, device_id: int, mem_type: OrtMemType, /) -> None:
        self._device = OrtDevice.make(name, 0 if name == "Cpu" else device_id)
        self.name, self.allocator_type, self.mem_type = name, allocator_type, mem_type

    @staticmethod
    def create_v2(
        name: str,
        device_type: OrtMemoryInfoDeviceType,
        vendor_id: int,
        device_id: int,
        device_mem_type: OrtDeviceMemoryType,
        alignment: int,
        allocator_type: OrtAllocatorType,
        /,
    ) -> OrtMemoryInfo:
        info = OrtMemoryInfo("Cpu", allocator_type, 0, OrtMemType.DEFAULT)
        info.name, info._device = name, OrtDevice(device_type, device_mem_type, device_id, vendor_id=vendor_id)
        return info

    @property
    def device_id(self) -> int:
        return self._device.device_id()

    @property
    def device_vendor_id(self) -> int:
        return self._device.device_vendor_id()

    @property
    def device_mem_type(self) -> OrtDeviceMemoryType:
        return OrtDeviceMemoryType(self._device.device_mem_type())


def cpu_memory() -> OrtMemoryInfo:
    """Where every input and output of a session lies."""
    return OrtMemoryInfo("Cpu", OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, OrtMemType.DEFAULT)


class OrtArenaCfg:
    """It only tunes ONNX Runtime's allocator, so it is kept, and has no effect."""

    max_mem: int = 0
    arena_extend_strategy: int = -1
    initial_chunk_size_bytes: int = -1
    max_dead_bytes_per_chunk: int = -1
    initial_growth_chunk_size_bytes: int = -1
    max_power_of_two_extend_bytes: int = -1

    def __init__(self, first: int | Mapping[str, int], /, *others: int) -> None:
        """It takes a mapping of any of its fields, or the values of the first four."""
        names = list(OrtArenaCfg.__annotations__)
        given = first if isinstance(first, Mapping) else dict(zip(names[:4], (first, *others), strict=True))
        if unknown := given.keys() - names:
            raise RuntimeError(f"an arena has no option {min(unknown)!r}")
        vars(self).update(given)


def create_and_register_allocator(memory_info: OrtMemoryInfo, arena: OrtArenaCfg | None, /) -> None:
    """Each model has its own working memory, so this changes nothing."""
    require_cpu(memory_info._device)


def create_and_register_allocator_v2(
    provider: str, memory_info: OrtMemoryInfo, options: Mapping[str, str], arena: OrtArenaCfg | None, /
) -> None:
    """Does what `create_and_register_allocator` does."""
    require_cpu(memory_info._device)
