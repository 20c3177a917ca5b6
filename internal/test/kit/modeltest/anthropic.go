package modeltest

func (a *answer) message() {
	usage := func(output int64) object {
		return object{
			"input_tokens": a.call.Input - a.reply.Cached - a.reply.CacheWrite, "output_tokens": output,
			"cache_read_input_tokens": a.reply.Cached, "cache_creation_input_tokens": a.reply.CacheWrite,
			"cache_creation": nil, "inference_geo": nil, "output_tokens_details": nil, "server_tool_use": nil,
			"service_tier": "standard", "speed": nil,
		}
	}
	message := func(content []object, stop any, output int64) object {
		return a.withUsage(object{
			"id": "msg_1", "type": "message", "role": "assistant", "model": a.call.Model, "content": content,
			"stop_reason": stop, "stop_sequence": nil, "stop_details": nil, "container": nil, "diagnostics": nil,
		}, usage(output))
	}
	textBlock := func(text string) object { return object{"type": "text", "text": text, "citations": nil} }

	// As at the provider, the first event has the input's counts, and the output's count is not final yet.
	a.event(object{"type": "message_start", "message": message(nil, nil, 1)})
	a.event(object{"type": "content_block_start", "index": 0, "content_block": textBlock("")})
	text := a.writeText(func(text string) object {
		return object{"type": "content_block_delta", "index": 0, "delta": object{"type": "text_delta", "text": text}}
	})
	a.event(object{"type": "content_block_stop", "index": 0})
	content := []object{textBlock(text)}
	for i, name := range a.reply.Tools {
		tool := object{
			"type": "tool_use", "id": toolID(i), "name": name, "input": object{}, "caller": object{"type": "direct"},
		}
		content = append(content, tool)
		a.event(object{"type": "content_block_start", "index": i + 1, "content_block": tool})
		a.event(object{"type": "content_block_stop", "index": i + 1})
	}
	stop := a.stopReason("end_turn", "tool_use")
	if !a.call.Stream {
		a.send(message(content, stop, a.call.Output))
		return
	}
	delta := object{"stop_reason": stop, "stop_sequence": nil, "stop_details": nil, "container": nil}
	a.event(a.withUsage(object{"type": "message_delta", "delta": delta}, object{
		"output_tokens": a.call.Output, "input_tokens": nil, "cache_read_input_tokens": nil,
		"cache_creation_input_tokens": nil, "output_tokens_details": nil, "server_tool_use": nil,
	}))
	a.event(object{"type": "message_stop"})
}

func (a *answer) anthropicModels() {
	var data []object
	for _, id := range Models {
		data = append(data, object{
			"id": id, "type": "model", "display_name": id, "created_at": "2026-01-01T00:00:00Z", "lifecycle": "active",
			"capabilities": nil, "deprecated_at": nil, "retires_at": nil, "line": nil, "max_input_tokens": nil,
			"max_tokens": nil,
		})
	}
	a.send(object{"data": data, "has_more": false, "first_id": Models[0], "last_id": Models[len(Models)-1]})
}
