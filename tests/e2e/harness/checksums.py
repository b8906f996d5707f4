"""CRC32C, in code that Railyard does not share."""


def _crc32c_of_byte(value: int) -> int:
    for _ in range(8):
        value = value >> 1 ^ 0x82F63B78 * (value & 1)
    return value


_TABLE = [_crc32c_of_byte(value) for value in range(256)]


def crc32c(data: bytes) -> int:
    crc = 0xFFFFFFFF
    for byte in data:
        crc = crc >> 8 ^ _TABLE[(crc ^ byte) & 0xFF]
    return crc ^ 0xFFFFFFFF


def with_own_crc(data: bytes) -> bytes:
    """As Zarr and TensorStore write chunks. All such contents of one size have the same CRC32C."""
    return data + crc32c(data).to_bytes(4, "little")
