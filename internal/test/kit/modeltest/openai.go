package modeltest

import "io"

func (a *answer) chat(streamUsage bool) {
	wrap := func(kind string, choices ...object) object {
		return object{"id": "chatcmpl-1", "object": kind, "created": 1, "model": a.call.Model, "choices": choices}
	}
	chunk := func(delta object, finish any) object {
		body := wrap("chat.completion.chunk", object{"index": 0, "delta": delta, "finish_reason": finish})
		if streamUsage {
			body["usage"] = nil
		}
		return body
	}
	usage := object{
		"prompt_tokens": a.call.Input, "completion_tokens": a.call.Output, "total_tokens": a.call.Input + a.call.Output,
		"prompt_tokens_details": object{"cached_tokens": a.reply.Cached, "cache_write_tokens": a.reply.CacheWrite},
	}
	a.event(chunk(object{"role": "assistant"}, nil))
	text := a.writeText(func(text string) object { return chunk(object{"content": text}, nil) })
	var tools []object
	for i, name := range a.reply.Tools {
		function := object{"name": name, "arguments": "{}"}
		tools = append(tools, object{"id": toolID(i), "type": "function", "function": function})
		delta := object{"index": i, "id": toolID(i), "type": "function", "function": function}
		a.event(chunk(object{"tool_calls": []object{delta}}, nil))
	}
	finish := a.stopReason("stop", "tool_calls")
	if !a.call.Stream {
		message := object{"role": "assistant", "content": text, "refusal": nil, "tool_calls": tools}
		choice := object{"index": 0, "message": message, "finish_reason": finish, "logprobs": nil}
		a.send(a.withUsage(wrap("chat.completion", choice), usage))
		return
	}
	a.event(chunk(object{}, finish))
	if streamUsage {
		a.event(a.withUsage(wrap("chat.completion.chunk"), usage))
	}
	_, _ = io.WriteString(a.w, "data: [DONE]\n\n")
}

func (a *answer) response() {
	response := func(status string, output []object) object {
		return object{
			"id": "resp_1", "object": "response", "created_at": 1, "model": a.call.Model, "status": status,
			"output": output, "access_programs": nil, "error": nil, "incomplete_details": nil, "instructions": nil,
			"metadata": object{}, "parallel_tool_calls": true, "temperature": 1, "top_p": 1, "tool_choice": "auto",
			"tools": []object{}, "usage": nil,
		}
	}
	sequence := -1
	numbered := func(event object) object {
		sequence++
		event["sequence_number"] = sequence
		return event
	}
	a.event(numbered(object{"type": "response.created", "response": response("in_progress", nil)}))
	text := a.writeText(func(text string) object {
		return numbered(object{
			"type": "response.output_text.delta", "item_id": "msg_1", "output_index": 0, "content_index": 0,
			"delta": text, "logprobs": []object{},
		})
	})
	output := []object{{
		"id": "msg_1", "type": "message", "role": "assistant", "status": "completed",
		"content": []object{{"type": "output_text", "text": text, "annotations": []object{}}},
	}}
	for i, name := range a.reply.Tools {
		output = append(output, object{"type": "function_call", "call_id": toolID(i), "name": name, "arguments": "{}"})
	}
	whole := a.withUsage(response("completed", output), object{
		"input_tokens": a.call.Input, "output_tokens": a.call.Output, "total_tokens": a.call.Input + a.call.Output,
		"input_tokens_details":  object{"cached_tokens": a.reply.Cached, "cache_write_tokens": a.reply.CacheWrite},
		"output_tokens_details": object{"reasoning_tokens": 0},
	})
	if a.call.Stream {
		a.event(numbered(object{"type": "response.completed", "response": whole}))
	} else {
		a.send(whole)
	}
}

func (a *answer) embedding() {
	data := []object{{"object": "embedding", "index": 0, "embedding": []float64{0.25, -0.5}}}
	a.send(a.withUsage(
		object{"object": "list", "model": a.call.Model, "data": data},
		object{"prompt_tokens": a.call.Input, "total_tokens": a.call.Input},
	))
}

func (a *answer) openAIModels() {
	var data []object
	for _, id := range Models {
		data = append(data, object{"id": id, "object": "model", "created": 1, "owned_by": "mock"})
	}
	a.send(object{"object": "list", "data": data})
}
