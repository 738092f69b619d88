"""Downloads the demo's model, and writes it in the format of llama.cpp: OUTPUT."""

import json
import sys
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401 - It teaches numpy the weights' type.
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

names = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]
(folder,) = {Path(hf_hub_download(MODEL, name)).parent for name in names}
config, tokenizer = (json.loads((folder / name).read_bytes()) for name in names[:2])

writer = gguf.GGUFWriter(sys.argv[1], "llama")
writer.add_block_count(config["num_hidden_layers"])
writer.add_context_length(config["max_position_embeddings"])
writer.add_embedding_length(config["hidden_size"])
writer.add_feed_forward_length(config["intermediate_size"])
writer.add_head_count(config["num_attention_heads"])
writer.add_head_count_kv(config["num_key_value_heads"])
writer.add_rope_freq_base(config["rope_theta"])
writer.add_layer_norm_rms_eps(config["rms_norm_eps"])

vocabulary, special = tokenizer["model"]["vocab"], {it["id"] for it in tokenizer["added_tokens"]}
kinds = {True: gguf.TokenType.CONTROL, False: gguf.TokenType.NORMAL}
writer.add_tokenizer_model("gpt2")
writer.add_tokenizer_pre("smollm")
writer.add_token_list(sorted(vocabulary, key=vocabulary.get))
writer.add_token_types([kinds[number in special] for number in range(len(vocabulary))])
gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer)

renamed = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
half_head = config["hidden_size"] // config["num_attention_heads"] // 2
for name, weights in load_file(folder / "model.safetensors").items():
    if name.endswith(("q_proj.weight", "k_proj.weight")):
        # llama.cpp rotates neighbouring rows of a head, where the original pairs its two halves.
        weights = (
            weights.reshape(-1, 2, half_head, weights.shape[1])
            .swapaxes(1, 2)
            .reshape(weights.shape)
        )
    kind = "float32" if weights.ndim == 1 else "float16"
    writer.add_tensor(renamed.get_name(name, try_suffixes=[".weight"]), weights.astype(kind))
writer.write_header_to_file()
writer.write_kv_data_to_file()
writer.write_tensors_to_file()
writer.close()
