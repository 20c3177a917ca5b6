package mcp

import (
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"imdp/internal/protocol"
)

// This file reads a tool's arguments. A model writes them, so a mistake that has only one meaning is accepted.

// defaultWait is well under the minute after which common clients give up on a call and cancel it.
const defaultWait = 30 * time.Second

// options are the arguments of a capability's tool that are not context.
type options struct {
	Delegate       string       `json:"delegate"`
	TimeoutSeconds protocol.Raw `json:"timeout_seconds"`
	WaitSeconds    protocol.Raw `json:"wait_seconds"`
	IdempotencyKey string       `json:"idempotency_key"`
	Continues      protocol.ID  `json:"continues"`

	// key is the name of the argument that held the options.
	key string
	// timeout and wait are the two numbers, once they are read. The timeout is nil if it is not given.
	timeout *int
	wait    time.Duration
}

// asObject returns a value that is an object, or the object that a string spells. Nil and "" give the empty object.
func asObject(value protocol.Raw, path string) (protocol.Raw, error) {
	if value.IsObject() {
		return value, nil
	}
	if value == nil || string(value) == `""` {
		return protocol.Raw("{}"), nil
	}
	text, err := jsontext.AppendUnquote(nil, value)
	if err != nil || protocol.Unmarshal(text, &value) != nil || !value.IsObject() {
		return nil, protocol.Invalid(path, "must be an object")
	}
	return value, nil
}

// readOptions reads the argument with the given key. It refuses an unknown option, because ignoring a misspelled
// idempotency_key or delegate would change what the call does.
func readOptions(value protocol.Raw, key string) (*options, error) {
	value, err := asObject(value, "/"+key)
	if err != nil {
		return nil, err
	}
	opts := &options{key: key}
	if err := protocol.UnmarshalStrict(value, opts); err != nil {
		return nil, protocol.Invalid("/"+key+err.Details[0].Path, "%s", err.Details[0].Message)
	}
	if opts.TimeoutSeconds != nil {
		seconds, ok := secondsOf(opts.TimeoutSeconds)
		if !ok || seconds < 1 || seconds != math.Trunc(seconds) {
			const problem = "must be a whole number from 1 to %d"
			return nil, protocol.Invalid("/"+key+"/timeout_seconds", problem, protocol.MaxTimeoutSeconds)
		}
		opts.timeout = new(int(seconds))
	}
	opts.wait, err = waitOf(opts.WaitSeconds, "/"+key)
	return opts, err
}

// waitOf reads the wait_seconds of the object at the given path.
func waitOf(value protocol.Raw, path string) (time.Duration, error) {
	if value == nil {
		return defaultWait, nil
	}
	seconds, ok := secondsOf(value)
	if !ok {
		return 0, protocol.Invalid(path+"/wait_seconds", "must be a number from 0 to %d", protocol.MaxTimeoutSeconds)
	}
	return time.Duration(seconds * float64(time.Second)), nil
}

// secondsOf reads 5, 5.0 or "5". It reports false for what is not a number from 0 to the longest timeout.
func secondsOf(value protocol.Raw) (float64, bool) {
	seconds, err := strconv.ParseFloat(strings.Trim(string(value), `" `), 64)
	return seconds, err == nil && seconds >= 0 && seconds <= protocol.MaxTimeoutSeconds
}

// handle is the arguments of the tools that collect, answer and cancel.
type handle struct {
	DelegationID protocol.ID  `json:"delegation_id"`
	WaitSeconds  protocol.Raw `json:"wait_seconds"`

	// wait is WaitSeconds, once it is read.
	wait time.Duration
}

// readHandle ignores other arguments, such as those of the first call, which models like to repeat.
func readHandle(arguments protocol.Raw) (*handle, error) {
	var h handle
	if err := protocol.Unmarshal(arguments, &h); err != nil {
		return nil, err
	}
	if err := h.DelegationID.Validate(); err != nil {
		return nil, err
	}
	if h.WaitSeconds == nil {
		// The other tools take the wait in their options, so a model may put it there here too.
		_, given := arguments.CutMember(optionsKey)
		if opts, err := readOptions(given, optionsKey); err == nil {
			h.WaitSeconds = opts.WaitSeconds
		}
	}
	var err error
	h.wait, err = waitOf(h.WaitSeconds, "")
	return &h, err
}
