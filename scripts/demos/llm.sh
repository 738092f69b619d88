# shellcheck shell=bash disable=SC2154
example=$root/examples/filings-llm
filings=$(realpath "${1:-$example/sample}")
need rabbitmq-server postgresql python3-venv curl

cache=${XDG_CACHE_HOME:-$HOME/.cache}/federation
PATH=$PATH:$cache/llama.cpp/bin
command -v llama-server >/dev/null ||
    micromamba create --quiet --yes --prefix "$cache/llama.cpp" --channel conda-forge 'llama.cpp=*=cpu*'
model=$cache/smollm2-135m-instruct.gguf
if [[ ! -e $model ]]; then
    step "Downloading the model"
    python3 -m venv "$scratch/converter"
    "$scratch/converter/bin/pip" install --quiet --disable-pip-version-check gguf huggingface_hub ml_dtypes safetensors
    "$scratch/converter/bin/python" "$root/scripts/demos/llm_model.py" "$scratch/model"
    mkdir -p "$cache" && mv "$scratch/model" "$model.part" && mv "$model.part" "$model"
fi

prepare federation-cli --postgres
fedctl topology init filings.split filings.read filings.join >/dev/null
fedctl topology apply --file definitions.json >/dev/null
port=$(free_port)
start llama-server --model "$model" --host 127.0.0.1 --port "$port" --parallel 2 --ctx-size 4096
await curl -fso /dev/null "http://127.0.0.1:$port/health"

unset OPENAI_API_KEY "${!LLM_@}"
export OPENAI_BASE_URL=http://127.0.0.1:$port/v1 LLM_PROMPTS=prompts.toml
export PYTHONPATH=$root/federation-python/src PYTHONDONTWRITEBYTECODE=1
cp "$example/prompts.toml" .
work() { start fedctl work --app -- python3 "$example/pipeline.py"; }
work

step "A pilot of ten companies, at a notional 2 for a million tokens in and 8 out"
python3 "$example/filings.py" "$filings" >companies.jsonl
run fedctl limit set llm --concurrency 2 --units 200000/1m
run fedctl batch submit first filings.split companies.jsonl --key cik --pilot 10 --budget 5
# It exits with 1, since the batch is not done.
run fedctl batch wait first || true

step "The rest of the batch"
run fedctl batch resume first
run fedctl batch wait first
run fedctl batch spend first

step "One prompt changes, and the worker starts again"
sed -i 's/^risk = .*/risk = "Name the main risk that this text mentions."/' prompts.toml
kill "${started[-1]}" && wait "${started[-1]}"
unset 'started[-1]'
work
run fedctl batch rerun first second --from filings.read
run fedctl batch wait second
run fedctl batch spend second
run fedctl batch diff first second --queue filings.join | tail -12
