package backend

import (
	"cmp"
	"errors"
	"net/url"
	"slices"
	"strings"

	"imdp/internal/capability/manifest"
	"imdp/internal/client/agentapi"
)

// minSecretLength keeps values such as "1" or "json" from being hidden wherever a message happens to have them.
const minSecretLength = 6

// Conclude is the last step of every Run. It turns a Failure into its answer, and hides the secrets of run, which an
// agent may have quoted in an error.
func Conclude(run manifest.Run, answer *agentapi.Answer, err error) (*agentapi.Answer, error) {
	if failure, is := errors.AsType[Failure](err); is {
		answer = failure.Answer
	} else if err != nil {
		return nil, RedactError(run, err)
	}
	RedactAnswer(run, answer)
	return answer, nil
}

// RedactAnswer applies Redact to the error and the cause of an answer.
func RedactAnswer(run manifest.Run, answer *agentapi.Answer) {
	if answer.Error != nil {
		answer.Error.Message = Redact(run, answer.Error.Message)
		for i, detail := range answer.Error.Details {
			answer.Error.Details[i].Path = Redact(run, detail.Path)
			answer.Error.Details[i].Message = Redact(run, detail.Message)
		}
	}
	answer.Cause = Redact(run, answer.Cause)
}

// Redact hides the token, the values of run.headers and run.env, and the values in the query of the agent's URL.
// Call it before a text is shortened, because it does not find half of a secret.
func Redact(run manifest.Run, text string) string {
	if text == "" {
		return ""
	}
	for _, secret := range secretsOf(run) {
		text = strings.ReplaceAll(text, secret, "[hidden]")
	}
	return text
}

// RedactError returns an error that wraps err, and whose text has gone through Redact. It returns nil for nil.
func RedactError(run manifest.Run, err error) error {
	if err == nil {
		return nil
	}
	return redactedError{err: err, text: Redact(run, err.Error())}
}

type redactedError struct {
	err  error
	text string
}

func (e redactedError) Error() string { return e.text }
func (e redactedError) Unwrap() error { return e.err }

// secretsOf lists the secrets, longest first, so that one that contains another is hidden whole.
func secretsOf(run manifest.Run) []string {
	secrets := []string{string(run.Token)}
	for _, values := range run.Headers {
		for _, value := range values {
			// A server may quote the credential of "Basic abc" without the scheme.
			_, credential, _ := strings.Cut(value, " ")
			secrets = append(secrets, value, credential)
		}
	}
	for _, variable := range run.Env {
		_, value, _ := strings.Cut(variable, "=")
		secrets = append(secrets, value)
	}
	_, query, _ := strings.Cut(agentURL(run), "?")
	for parameter := range strings.SplitSeq(query, "&") {
		value := parameter[strings.IndexByte(parameter, '=')+1:]
		decoded, _ := url.QueryUnescape(value)
		secrets = append(secrets, value, decoded, url.QueryEscape(decoded))
	}
	secrets = slices.DeleteFunc(secrets, func(secret string) bool { return len(secret) < minSecretLength })
	slices.SortFunc(secrets, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	return secrets
}

func agentURL(run manifest.Run) string {
	switch {
	case run.MCP != nil:
		return run.MCP.URL
	case run.A2A != nil:
		return run.A2A.URL
	}
	return run.HTTP
}
