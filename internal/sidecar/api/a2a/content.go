package a2a

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"

	sdk "github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/go-json-experiment/json/jsontext"

	"imdp/internal/capability/manifest"
	"imdp/internal/capability/scope"
	"imdp/internal/client/agentapi"
	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
)

const (
	maxParts = 1000
	// textBesideData is the name under which text that comes beside a data part is put in the context. No context type
	// can have it, so scoping keeps the text back and lists it in `withheld`.
	textBesideData = "text parts"
)

// content is what the parts of a message hold. At least one of its fields is set.
type content struct {
	data protocol.Raw
	// text is a JSON string, with a line break between two parts.
	text protocol.Raw
}

// part is a part of a message, with its content as the client wrote it.
type part struct {
	Text      protocol.Raw `json:"text"`
	Data      protocol.Raw `json:"data"`
	Raw       protocol.Raw `json:"raw"`
	URL       protocol.Raw `json:"url"`
	MediaType string       `json:"mediaType"`
}

// readContent reads the JSON array of a message's parts.
func readContent(array protocol.Raw) (content, error) {
	var parts protocol.List[part]
	if protocol.Unmarshal(array, &parts) != nil || len(parts) == 0 || len(parts) > maxParts {
		return content{}, protocol.Invalid("/message/parts", "must be an array of 1 to %d parts", maxParts)
	}
	var given content
	var texts [][]byte
	for i, p := range parts {
		text, data, err := p.read(i)
		switch {
		case err != nil:
			return content{}, err
		case text != nil:
			texts = append(texts, text[1:len(text)-1])
		case given.data != nil:
			return content{}, protocol.Invalid(partPath(i), "is a second data part; a message may have one")
		default:
			given.data = data
		}
	}
	if texts != nil {
		given.text = slices.Concat([]byte(`"`), bytes.Join(texts, []byte(`\n`)), []byte(`"`))
	}
	return given, nil
}

// read returns either the text or the data of a part. Text of the type application/json counts as data, because that is
// how a client whose data parts hold doubles can send any number exactly.
func (p *part) read(index int) (text, data protocol.Raw, err error) {
	switch {
	case p.Raw != nil || p.URL != nil:
		return nil, nil, sdk.NewError(sdk.ErrUnsupportedContentType, "this agent takes no files; send data or text")
	case p.Data != nil && p.Text == nil:
		return nil, p.Data, nil
	case p.Data != nil || !p.Text.IsString():
		return nil, nil, protocol.Invalid(partPath(index), "must have either data or a string as its text")
	case !strings.HasPrefix(p.MediaType, httpx.JSON):
		return p.Text, nil, nil
	}
	spelled, err := jsontext.AppendUnquote(nil, p.Text)
	if err != nil || protocol.Unmarshal(spelled, &data) != nil || data == nil {
		return nil, nil, protocol.Invalid(partPath(index)+"/text", "must be JSON, as its mediaType says, and not null")
	}
	return nil, data, nil
}

func partPath(index int) string { return fmt.Sprintf("/message/parts/%d", index) }

// contextFrom returns the context of a delegation.
func (c *call) contextFrom(ctx context.Context, given content) (protocol.Raw, error) {
	switch {
	case given.data == nil:
		return c.contextFromText(ctx, given.text)
	case !given.data.IsObject():
		return nil, protocol.Invalid("/message/parts", "must have as its data an object keyed by context type")
	case given.text == nil:
		return given.data, nil
	}
	members := bytes.TrimSpace(given.data[1:])
	if members[0] != '}' {
		members = slices.Concat([]byte(","), members)
	}
	return slices.Concat([]byte(`{"`+textBesideData+`":true`), members), nil
}

func (c *call) contextFromText(ctx context.Context, text protocol.Raw) (protocol.Raw, error) {
	// An offer that no rule allows is found too, because it is for governance to deny the delegation.
	offer, err := c.originator.Offer(ctx, c.caller, c.delegate, c.capabilityID, true)
	if err != nil {
		return nil, err
	}
	if input := soleInput(offer.Capability); input != nil {
		if value := input.Schema.FromText(text); value != nil {
			return protocol.ObjectOf(input.Type, value), nil
		}
	}
	return nil, sdk.NewError(sdk.ErrUnsupportedContentType,
		"this agent cannot take that text. "+describeInputs(offer.Capability))
}

// soleInput returns the input that text is for: the only one, or the only one that is required. It may be nil.
func soleInput(capability *manifest.Capability) *scope.Input {
	inputs := capability.ScopeInputs()
	if len(inputs) > 1 {
		inputs = slices.DeleteFunc(slices.Clone(inputs), func(input scope.Input) bool { return !input.Required })
	}
	if len(inputs) != 1 {
		return nil
	}
	return &inputs[0]
}

// answerFrom returns the answer to a question. The originator checks it against the question's schema.
func answerFrom(given content, question *agentapi.Question) (protocol.Raw, error) {
	switch {
	case given.text == nil:
		return given.data, nil
	case given.data != nil:
		return nil, protocol.Invalid("/message/parts", "must hold the answer either as data or as text, not both")
	}
	// The schema was compiled when the question arrived, so this does not fail.
	input, _ := manifest.AnswerInput(question.Schema)
	if value := input.Schema.FromText(given.text); value != nil {
		return value, nil
	}
	return given.text, nil
}
