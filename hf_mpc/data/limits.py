"""Size limits of the input."""

MESSAGE_BYTES = 2**20
THREAD_MESSAGES = 1_000_000
LINE_BYTES = 16 * 2**20  # in a file with a record per line
DOCUMENT_BYTES = 2**30  # a file that is parsed whole, such as JSON or an unpacked workbook
ARCHIVE_BYTES = 32 * 2**30  # an unpacked zip
ARCHIVE_RATIO = 200  # maximum compression ratio; that of chat is under 50
ARCHIVE_RATIO_FROM = 2**28  # unpacked bytes from which ARCHIVE_RATIO applies
