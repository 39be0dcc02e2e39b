"""Record the text that reaches a tokenizer."""

from lerobot.processor import TokenizerProcessorStep

from . import note

_tokenize = TokenizerProcessorStep._tokenize_text


def _spy(self, text):
    tokens = _tokenize(self, text)
    note(tokenized=self.input_tokenizer.batch_decode(tokens["input_ids"], skip_special_tokens=True))
    return tokens


TokenizerProcessorStep._tokenize_text = _spy
