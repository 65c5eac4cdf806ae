"""Serve a Transformers model as an OpenAI-compatible chat endpoint, and print its URL. Runs in .venv-model."""

import json
import sys
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import torch
from lmformatenforcer import JsonSchemaParser, TokenEnforcer, TokenEnforcerTokenizerData
from transformers import AutoModelForCausalLM, AutoTokenizer, logging

logging.disable_progress_bar()
torch.set_num_threads(1)  # the model is tiny, and threads that spin on a busy machine only slow it
tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
model = AutoModelForCausalLM.from_pretrained(sys.argv[1], dtype=torch.float32)
special = set(tokenizer.all_special_ids)
pieces = [(token, tokenizer.decode([token])) for token in range(len(tokenizer)) if token not in special]
vocabulary = TokenEnforcerTokenizerData(
    [(token, text, text.startswith(" ")) for token, text in pieces],
    tokenizer.decode,
    tokenizer.eos_token_id,
    use_bitmask=False,
    vocab_size=len(tokenizer),
)


def text_of(content):
    return content if isinstance(content, str) else "\n".join(part["text"] for part in content)


def complete(request):
    messages = [{"role": message["role"], "content": text_of(message["content"])} for message in request["messages"]]
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt", return_dict=True)
    options = {"max_new_tokens": request.get("max_tokens", 128), "do_sample": False}
    if format := request.get("response_format", {}).get("json_schema"):
        enforcer = TokenEnforcer(vocabulary, JsonSchemaParser(format["schema"]))
        options["prefix_allowed_tokens_fn"] = lambda _, ids: enforcer.get_allowed_tokens(ids.tolist()).allowed_tokens
    asked = prompt["input_ids"].shape[1]
    answer = model.generate(**prompt, **options)[0, asked:].tolist()
    message = {"role": "assistant", "content": tokenizer.decode(answer, skip_special_tokens=True)}
    ending = "stop" if answer[-1] == tokenizer.eos_token_id else "length"
    return {
        "id": "completion",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": request["model"],
        "choices": [{"index": 0, "message": message, "finish_reason": ending}],
        "usage": {"prompt_tokens": asked, "completion_tokens": len(answer), "total_tokens": asked + len(answer)},
    }


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.dumps(complete(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


with HTTPServer(("127.0.0.1", 0), Handler) as server:
    print(f"http://127.0.0.1:{server.server_port}/v1", flush=True)
    server.serve_forever()
