package async

import (
	"errors"
	"fmt"
	"runtime/debug"
)

// PanicError is a panic that Protect has recovered. Its text includes the stack, so it belongs in the log and
// must not be sent to a caller.
type PanicError struct {
	Value any
	Stack []byte
}

func (e *PanicError) Error() string { return fmt.Sprintf("panic: %v\n%s", e.Value, e.Stack) }

// IsPanic reports whether err is or wraps a *PanicError.
func IsPanic(err error) bool {
	_, is := errors.AsType[*PanicError](err)
	return is
}

// Protect calls work and returns its error. If work panics, Protect returns a *PanicError, so that a bug which
// one item triggers fails that item and not the process.
func Protect(work func() error) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = &PanicError{Value: value, Stack: debug.Stack()}
		}
	}()
	return work()
}
