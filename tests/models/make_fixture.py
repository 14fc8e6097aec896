"""Prints greedy_tokens.json: what transformers makes of a few prompts, in float32.

pip install torch transformers
python tests/models/make_fixture.py > tests/models/greedy_tokens.json
"""

import json
from typing import Any

import torch
import transformers

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MAX_TOKENS = 40
PROMPTS = [
    "Explain in two sentences why the sky is blue.",
    "What is the capital of France?",
    "Zoë's café sold 1,234 crêpes at €5.60 (\"très bon!\") in 東京 🙂. What's $HOME & 7²?",
    "Finish this function:\n\ndef fibonacci(n):\n    if n < 2:\n\treturn n  \n",
]


def generate(tokenizer: Any, model: Any, prompt: str) -> dict[str, object]:
    chat = [{"role": "user", "content": prompt}]
    inputs = tokenizer.apply_chat_template(
        chat, add_generation_prompt=True, return_dict=True, return_tensors="pt"
    )
    output = model.generate(
        **inputs,
        max_new_tokens=MAX_TOKENS,
        do_sample=False,
        output_logits=True,
        return_dict_in_generate=True,
    )
    prompt_ids = inputs["input_ids"][0].tolist()
    answer_ids = output.sequences[0].tolist()[len(prompt_ids) :]
    best, second = torch.cat(output.logits).topk(2).values.T
    return {
        "prompt": prompt,
        "prompt_ids": prompt_ids,
        "answer": tokenizer.decode(answer_ids, skip_special_tokens=True),
        "answer_ids": answer_ids,
        # Rounding could change a token only if this were near 0.0001.
        "narrowest_logit_margin": round((best - second).min().item(), 4),
    }


def main() -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    versions = f"transformers {transformers.__version__}, torch {torch.__version__}"
    cases = (json.dumps(generate(tokenizer, model, text), ensure_ascii=False) for text in PROMPTS)
    print(f'{{"model": "{MODEL}", "made_with": "{versions}",')
    print(f'"max_tokens": {MAX_TOKENS}, "cases": [')
    print(",\n".join(cases))
    print("]}")


if __name__ == "__main__":
    main()
