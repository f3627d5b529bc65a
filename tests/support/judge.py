"""DeepSeek's own request validator as the oracle."""

import json

import deepseek_recipe as recipe

from deepseek_asgi.testing import Reply

MODELS = {
    "deepseek-flash": recipe.ModelVersion.DeepseekV41Flash,
    "deepseek-v4-pro": recipe.ModelVersion.DeepseekV4Pro,
}
OPTIONS = recipe.ConversionOptions(
    reasoning_content_behavior=recipe.ReasoningContentBehavior.Reject
).with_model_versions_by_name(MODELS)


def convert(path, body):
    is_responses = path.endswith("/responses")
    request_type = recipe.ResponsesRequest if is_responses else recipe.ChatCompletionRequest
    return request_type(json.dumps(body)).convert(OPTIONS)


def refusal(path, body):
    """What DeepSeek would say against the request, or None."""
    if path.endswith("/completions") and not path.endswith("/chat/completions"):
        # The validator doesn't know text completions.
        return None
    try:
        convert(path, body)
    except recipe.ConversionError as error:
        return json.loads(error.body)["error"]["message"]
    except ValueError as error:
        return f"Failed to deserialize the JSON body into the target type: {error}"
    # Two things that the validator takes and the service doesn't.
    if (body.get("response_format") or {}).get("type") == "json_schema":
        return "This response_format type is unavailable now"
    if body.get("messages", [{}])[-1].get("prefix") and not path.startswith("/beta"):
        return "prefix is only available when using beta api"
    return None


def judge(request):
    """For `Simulator(judge=...)`."""
    message = refusal(request.path, request.body)
    return Reply(message, status=400) if message else None


def rendered_prompt(path, body):
    """The text that the model would see."""
    conversation = convert(path, body).conversation
    is_pro = body["model"] == "deepseek-v4-pro"
    encoding = recipe.DeepseekV4Encoding() if is_pro else recipe.DeepseekV41Encoding()
    return encoding.render_conversation(conversation).prompt
