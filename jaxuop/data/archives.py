"""The size limit on zip archives, which both workbooks and stored fits are."""

import zipfile


def check_unpacked_size(archive: zipfile.ZipFile, limit: int) -> None:
    """Refuse an archive that unpacks to more than `limit` bytes, without unpacking it."""
    size = sum(member.file_size for member in archive.infolist())
    if size > limit:
        raise ValueError(f"it unpacks to {size / 1e6:,.0f} MB, and the limit is {limit / 1e6:,.0f} MB")
