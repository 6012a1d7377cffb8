"""The neurons that a prompt activates (Su et al. 2022), beside its tensors."""

from promptgraft.backbones.protocol import Backbone, Query
from promptgraft.prompts.prompt import Prompt
from promptgraft.prompts.similarity import Signature


def signature_of(prompt: Prompt, backbone: Backbone | None) -> Signature:
    """The model sees the prompt and an end token, so the pattern depends on no task's text."""
    neurons = None
    if backbone is not None:
        query = Query(prompt.tensor.to(backbone.device), (backbone.tokenizer.end_token,))
        neurons = (backbone.decoder_activations([query])[0] > 0).cpu().numpy()
    start = None if prompt.start is None else prompt.start.numpy()
    return Signature(prompt.tensor.numpy(), start, neurons)
