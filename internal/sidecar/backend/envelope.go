package backend

import (
	"bytes"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"imdp/internal/capability/scope"
	"imdp/internal/client/agentapi"
	"imdp/internal/protocol"
)

// DecodeAnswer decodes the {"data": ...} object with which an HTTP agent or a command answers. A success without
// "data" becomes a failure: the agent has most likely sent its result bare, and to read that as null would lose it.
func DecodeAnswer(body []byte) (*agentapi.Answer, *protocol.Error) {
	var envelope struct {
		agentapi.Answer
		Data Nullable `json:"data"`
	}
	if err := protocol.Unmarshal(body, &envelope); err != nil {
		return nil, err
	}
	answer := &envelope.Answer
	if string(envelope.Data.Raw) != "null" {
		answer.Data = envelope.Data.Raw
	}
	claimsSuccess := answer.Status == "" || answer.Status == protocol.StatusSuccess
	// Beside an error, "data": null means that there is no result.
	if claimsSuccess && answer.Data == nil && (envelope.Data.Raw == nil || answer.Error != nil) {
		answer.Status = protocol.StatusFailed
		answer.Error = protocol.Invalid("/data", `is missing: a SUCCESS must wrap its result, as in {"data": {...}}`)
		answer.Error.Code = protocol.CodeResultInvalid
	}
	return answer, nil
}

// Nullable is a protocol.Raw that tells null from a missing member: Raw is nil only if the member is missing.
type Nullable struct{ protocol.Raw }

// UnmarshalJSONFrom keeps the decoder's own bytes, as protocol.Raw does.
func (n *Nullable) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	err := n.Raw.UnmarshalJSONFrom(decoder)
	if n.Raw == nil {
		n.Raw = protocol.Raw("null")
	}
	return err
}

// ReadData replaces the data of a decoded answer with the reading that the output schema accepts.
func ReadData(answer *agentapi.Answer, schema *scope.Schema) {
	if answer.Data == nil || answer.Status == protocol.StatusInputRequired {
		return
	}
	read := Read(Output{Result: answer.Data}, schema)
	answer.Data = read.Data
	if read.Error != nil && answer.Error == nil {
		answer.Status = read.Status
		answer.Error = read.Error
	}
}

// ReadEnvelope makes the answer from all that an HTTP agent or a command wrote. Other lines, such as those of a log,
// may come before and after the answer's object.
func ReadEnvelope(written []byte, schema *scope.Schema) *agentapi.Answer {
	answer, err := DecodeAnswer(written)
	if err != nil {
		found := findEnvelopes(written)
		if len(found) > 1 {
			return Failed(protocol.CodeResultInvalid,
				`the agent's answer is ambiguous: it wrote %d objects like {"data": ...}`, len(found))
		}
		if len(found) == 1 {
			answer, err = DecodeAnswer(found[0])
		}
	}
	if err != nil {
		answer = Failed(protocol.CodeResultInvalid,
			`the agent's answer is not a JSON object like {"data": {...}}: %s`, err.Message)
		answer.Cause = Excerpt(written)
	}
	ReadData(answer, schema)
	return answer
}

// findEnvelopes returns the objects among the lines that look like an answer. A line of a structured log may have
// "data" or "status" too, but it also has a field such as "level", which tells it apart.
func findEnvelopes(written []byte) []protocol.Raw {
	return slices.DeleteFunc(standaloneValues(bytes.TrimLeft(written, "\ufeff \t")), func(value protocol.Raw) bool {
		var line struct {
			Data      Nullable        `json:"data"`
			Status    protocol.Status `json:"status"`
			Level     protocol.Raw    `json:"level"`
			LevelName protocol.Raw    `json:"levelname"`
			Severity  protocol.Raw    `json:"severity"`
		}
		if protocol.Unmarshal(value, &line) != nil {
			return true
		}
		isLog := line.Level != nil || line.LevelName != nil || line.Severity != nil
		return isLog || line.Data.Raw == nil && !line.Status.Ended() && line.Status != protocol.StatusInputRequired
	})
}
