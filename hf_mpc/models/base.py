"""What the model classes of all families share: replying, and saving a loadable repo."""

import json
from contextlib import AbstractContextManager
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar

from transformers.dynamic_module_utils import custom_object_save

from hf_mpc.generation.backends.base import Backend
from hf_mpc.generation.backends.decoders import Decoder
from hf_mpc.generation.backends.torch_backend import open_torch_backend
from hf_mpc.generation.replier import Replier
from hf_mpc.models.merged_adapters import MergedAdapterGuard
from hf_mpc.models.pipeline import PIPELINE_TASK, ReplyPipeline
from hf_mpc.utils.formats import ANNOTATORS_FILE

REMOTE_MODULE = "modeling"  # the file of a model repo that defines its classes
# Hub kernels download code and replace the `forward` of modules, which rules out CUDA graphs.
LOADING_DEFAULTS = {"use_kernels": False}
_UPLOAD_OPTION_NAMES = ("commit_message", "private", "token", "create_pr", "revision")


class ConversationModel(Replier, MergedAdapterGuard):
    """A mixin that makes a transformers model write the next message of a thread.

    Attributes:
        decoder_class: Runs the model during generation.
        pipeline_auto_class: The Auto class with which `pipeline` loads the model.
    """

    decoder_class: ClassVar[type[Decoder]]
    pipeline_auto_class: ClassVar[str]

    def open_backend(self, tokenizer: Any) -> AbstractContextManager[Backend]:
        return open_torch_backend(self, self.layout(tokenizer), self.decoder_class(self))

    def get_auto_classes(self) -> dict[str, type]:
        """Return the class that each Auto class loads from this model's remote code."""
        raise NotImplementedError

    def save_pretrained(self: Any, save_directory: Any, *args: Any, **kwargs: Any) -> None:
        """Save a repo that the Auto classes and `pipeline` load without hf_mpc."""
        upload_options = None
        if kwargs.pop("push_to_hub", False):
            repo_id = kwargs.pop("repo_id", None) or Path(save_directory).name
            upload_options = {k: kwargs.pop(k) for k in _UPLOAD_OPTION_NAMES if k in kwargs}
        classes = self.get_auto_classes()
        model_class = classes["AutoModel"]
        # The classes of a plug-in need its package, so such a repo has no remote code.
        is_exportable = model_class.__module__.startswith(f"{__package__}.")
        if is_exportable:
            self.config.auto_map = {k: f"{REMOTE_MODULE}.{v.__name__}" for k, v in classes.items()}
            pipeline = f"{REMOTE_MODULE}.{ReplyPipeline.__name__}"
            self.config.custom_pipelines = {
                PIPELINE_TASK: {"impl": pipeline, "pt": [self.pipeline_auto_class]}
            }
        super().save_pretrained(save_directory, *args, **kwargs)  # type: ignore[misc]
        if not kwargs.get("is_main_process", True):
            return
        self.save_annotators(Path(save_directory))
        if is_exportable and __package__ == "hf_mpc.models":
            import_module(".export", __package__).export_remote_code(model_class, save_directory)
        elif is_exportable:  # this is the remote code, which copies its own files
            custom_object_save(model_class, save_directory)
        if upload_options is not None:  # the stock option would upload before those files exist
            self.push_to_hub(repo_id, **upload_options)

    def save_annotators(self, directory: Path) -> None:
        """Write annotators.json to `directory`."""
        (directory / ANNOTATORS_FILE).write_text(json.dumps(self.annotators.to_dict()))
