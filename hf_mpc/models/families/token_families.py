"""BART, T5 and GPT-2: the papers' families, which add control tokens to their bases."""

from collections.abc import Mapping
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

from hf_mpc.models.families.base import Family
from hf_mpc.prompts.spec import PromptSpec

_NOT_INHERITED = ("model_type", "architectures", "auto_map", "task_specific_params")


@dataclass(frozen=True, kw_only=True)
class TokenFamily(Family):
    """A family with its own config class and `model_type`. `name` is the stock model type.

    Attributes:
        config_class_path: `module:Class` of its config.
        model_type: The `model_type` of that config.
        lora_targets: The names of the linear layers that LoRA adapts.
        int8_config_name: The stock config class, by which CTranslate2 selects its converter.
    """

    config_class_path: str
    model_type: str
    lora_targets: tuple[str, ...]
    int8_config_name: str
    prompt_format_path: str = "hf_mpc.prompts.token_format:TokenFormat"

    def owns_config(self, config: Mapping[str, Any]) -> bool:
        return config["model_type"] == self.model_type

    def accepts_base(self, config: Mapping[str, Any]) -> bool:
        return config["model_type"] in (self.name, self.model_type)

    def build_config(self, config: Mapping[str, Any]) -> Any:
        values = {name: value for name, value in config.items() if name not in _NOT_INHERITED}
        if values.get("activation_function") == "gelu_new":
            values["activation_function"] = "gelu_pytorch_tanh"  # the same function in one kernel
        return resolve_name(self.config_class_path).from_dict(values)

    def load_tokenizer(self, base: str, revision: str | None = None) -> Any:
        from transformers import AutoConfig, AutoTokenizer

        # A stock repo may name no tokenizer class, and then the stock model type decides.
        stock_config = AutoConfig.for_model(self.name)
        return AutoTokenizer.from_pretrained(
            base, revision=revision, config=stock_config, trust_remote_code=False
        )

    def adapt_base(self, model: Any, tokenizer: Any, spec: PromptSpec, pseudonyms: bool) -> None:
        from hf_mpc.models.control_tokens import add_control_embeddings, add_control_tokens
        from hf_mpc.prompts.token_format import UNLABELLED, TokenFormat

        original_size = len(tokenizer)
        add_control_tokens(tokenizer, spec)
        add_control_embeddings(model, original_size, len(tokenizer))
        prompt_format = TokenFormat(spec, tokenizer)
        model.config.act_token_ids = list(prompt_format.act_ids.values())
        model.config.unlabelled_token_id = prompt_format.ids.get(UNLABELLED)
        model.config.pad_token_id = tokenizer.pad_token_id

    def get_lora_options(self, model: Any, prompt_format: Any) -> dict[str, Any]:
        token_ids: Any = sorted(prompt_format.ids.values())
        inputs, outputs = model.get_input_embeddings(), model.get_output_embeddings()
        if inputs.weight is not outputs.weight:
            names = {module: name for name, module in model.named_modules()}
            token_ids = {names[inputs]: token_ids, names[outputs]: token_ids}
        return {
            "target_modules": list(self.lora_targets),
            "fan_in_fan_out": has_transposed_layers(model),
            "trainable_token_indices": token_ids,
        }

    def prepare_for_int8(self, model: Any) -> str:
        model.config.normalize_before = False  # the converter asks this of BART, which never does
        return self.int8_config_name


class T5Family(TokenFamily):
    def adapt_base(self, model: Any, tokenizer: Any, spec: PromptSpec, pseudonyms: bool) -> None:
        # A T5 config always claims tied weights, so the loaded checkpoint decides.
        if model.lm_head.weight is not model.shared.weight:
            model.config.untied_lm_head = True
            model.untie_lm_head()
        super().adapt_base(model, tokenizer, spec, pseudonyms)

    def prepare_for_int8(self, model: Any) -> str:
        # The converter reads this flag to decide whether to scale the decoder's output.
        model.config.tie_word_embeddings = model.config.scale_decoder_outputs
        return super().prepare_for_int8(model)


class GPT2Family(TokenFamily):
    def prepare_for_int8(self, model: Any) -> str:
        from hf_mpc.models.int8.smoothing import smooth_gpt2

        smooth_gpt2(model)
        return super().prepare_for_int8(model)


def has_transposed_layers(model: Any) -> bool:
    """Whether `model` has GPT-2's `Conv1D` layers, whose weights are (inputs, outputs)."""
    return any(type(module).__name__ == "Conv1D" for module in model.modules())


BART = TokenFamily(
    name="bart",
    model_class_path="hf_mpc.models.modeling_discourse:DiscoursePlanningBart",
    config_class_path="hf_mpc.models.configuration:DiscoursePlanningBartConfig",
    model_type="discourse_planning_bart",
    style="seq2seq",
    default_base="facebook/bart-base",
    lora_targets=("q_proj", "k_proj", "v_proj", "out_proj", "fc1", "fc2"),
    int8_config_name="BartConfig",
)
T5 = T5Family(
    name="t5",
    model_class_path="hf_mpc.models.modeling_discourse:DiscoursePlanningT5",
    config_class_path="hf_mpc.models.configuration:DiscoursePlanningT5Config",
    model_type="discourse_planning_t5",
    style="seq2seq",
    default_base="google-t5/t5-base",
    lora_targets=("q", "k", "v", "o", "wi", "wi_0", "wi_1", "wo"),
    int8_config_name="T5Config",
)
GPT2 = GPT2Family(
    name="gpt2",
    model_class_path="hf_mpc.models.modeling_meta_context:MetaContextGPT2",
    config_class_path="hf_mpc.models.configuration:MetaContextGPT2Config",
    model_type="meta_context_gpt2",
    style="causal",
    default_base="openai-community/gpt2",
    default_settings={"meta": ["questions", "entities"]},
    lora_targets=("c_attn", "c_proj", "c_fc"),
    int8_config_name="GPT2Config",
)
