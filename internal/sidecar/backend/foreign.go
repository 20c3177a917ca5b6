package backend

import (
	"errors"
	"net/http"

	"imdp/internal/capability/scope"
	"imdp/internal/client/agentapi"
	"imdp/internal/platform/config"
	"imdp/internal/protocol"
)

// Verdict is another name for Failure.
type Verdict = Failure

// StartWork is another name for Send.
var StartWork = Send

// TextData is Read for one text.
func TextData(text protocol.Raw, output *scope.Schema) protocol.Raw {
	return Read(Output{Parts: []Part{{Text: text}}}, output).Data
}

// Authorize sets the bearer token.
func Authorize(header http.Header, token config.Secret) {
	if token != "" {
		header.Set("Authorization", "Bearer "+string(token))
	}
}

// Settle turns a Failure into its answer.
func Settle(answer *agentapi.Answer, err error) (*agentapi.Answer, error) {
	if v, ok := errors.AsType[Failure](err); ok {
		return v.Answer, nil
	}
	return answer, err
}

// NotBegun marks an error from before any work was sent.
func NotBegun(err error) error {
	if IsNotStarted(err) || IsFailure(err) {
		return err
	}
	return &NotStarted{Cause: err}
}
