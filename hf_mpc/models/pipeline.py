"""`pipeline(model=repo, trust_remote_code=True)`."""

from typing import Any

from transformers import Pipeline

from hf_mpc.generation.replier import is_batch

PIPELINE_TASK = "group-reply"


class ReplyPipeline(Pipeline):
    """Takes a thread, or a list of threads, and the options of `model.reply`."""

    _load_tokenizer = True
    _load_processor = False
    _load_image_processor = False
    _load_feature_extractor = False

    def __call__(self, messages: Any, **options: Any) -> Any:
        # `Pipeline` would take a thread for a batch of inputs, so it is wrapped as a single one.
        wrapped = {"threads": messages if is_batch(messages) else [messages]}
        replies = super().__call__(wrapped, **options)
        return replies if is_batch(messages) else replies[0]

    def _sanitize_parameters(self, **options: Any) -> tuple[dict, dict, dict]:
        return {}, options, {}

    def preprocess(self, inputs: dict[str, Any]) -> dict[str, Any]:
        return inputs

    def _forward(self, inputs: dict[str, Any], **options: Any) -> Any:
        return self.model.reply(self.tokenizer, inputs["threads"], **options)

    def postprocess(self, replies: Any) -> Any:
        return replies
