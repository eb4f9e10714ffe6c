"""The chat API's limits. The command's help reads this module, so it imports nothing."""

MAX_BODY_BYTES = 2**20
MAX_MESSAGE_COUNT = 1000
MAX_NAME_LENGTH = 256  # characters of a speaker, a role, an act or a stop string
MAX_CHOICE_COUNT = 16
MAX_QUEUE_LENGTH = 64  # the default of --max-queue
TIMEOUT = 120  # seconds; the default of --timeout
