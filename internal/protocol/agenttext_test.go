package protocol

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestACodeIsAShortIdentifierOrMovesToTheMessage(t *testing.T) {
	long := strings.Repeat("A", 65)
	for _, c := range []struct{ given, want Error }{
		{Error{Code: "SOURCE_DOWN", Message: "m"}, Error{Code: "SOURCE_DOWN", Message: "m"}},
		{Error{Code: "rate-limit.v2"}, Error{Code: "rate-limit.v2"}},
		{Error{Code: "KeyError: 078-05", Message: "m"}, Error{Code: CodeAgentError, Message: "KeyError: 078-05: m"}},
		{Error{Code: "078-05-1120"}, Error{Code: CodeAgentError, Message: "078-05-1120"}},
		{Error{Code: "A\x00B"}, Error{Code: CodeAgentError, Message: "A\x00B"}},
		{Error{Code: Code(long)}, Error{Code: CodeAgentError, Message: long}},
		{Error{Message: "m", RetryAfterSeconds: -1}, Error{Code: CodeAgentError, Message: "m"}},
		{Error{Code: "X", ReasonCode: "no way", Message: "m"}, Error{Code: "X", Message: "no way: m"}},
		{
			Error{Code: "X", Message: strings.Repeat("é", 10_000), Details: make([]Detail, 500)},
			Error{Code: "X", Message: strings.Repeat("é", 4096), Details: make([]Detail, 100)},
		},
	} {
		assert.Equal(t, &c.want, c.given.Bounded())
		assert.Equal(t, &c.want, c.given.Bounded().Bounded(), "the sender's sidecar changes nothing more")
	}
}

func TestOnlyACodeThatLooksLikeAConstantIsPublic(t *testing.T) {
	for _, code := range append([]Code{"", "SOURCE_DOWN", "HTTP_500", "S3_ERROR_42"}, chainCodes...) {
		assert.Equal(t, code, code.Public())
	}
	for _, code := range []Code{"KeyError", "PIN_1234", "A1B2C3D4", "500", "A\n", Code(strings.Repeat("A", 41))} {
		assert.Equal(t, CodeAgentError, code.Public(), code)
	}
}

func TestNothingThatAnAgentWroteTravelsFurtherUnderAnyCode(t *testing.T) {
	for _, code := range append([]Code{CodeResultInvalid, "SSN_78051120", "KeyError: 78051120"}, chainCodes...) {
		for _, status := range []Status{StatusFailed, StatusRejected, StatusPartial} {
			written := &Error{
				Code: code, Message: "78051120", ReasonCode: "R78051120", RetryAfterSeconds: 78051120,
				Details: []Detail{{Path: "/data/78051120", Message: "78051120"}},
			}
			outcome := Outcome{Status: status, Error: written.Bounded()}
			assert.NotContains(t, string(Marshal(outcome.ErrorForParent())), "78051120")
			assert.NotContains(t, outcome.ErrorCode(), "78051120")
		}
	}
}

func TestTheExplanationsOfASidecarTravelFurther(t *testing.T) {
	denial := &Error{Code: CodeGovernanceDenied, Message: "over budget", ReasonCode: ReasonBudget, RetryAfterSeconds: 9}
	timeout := Errorf(CodeDeadlineExceeded, "c sent no result")
	broken := Errorf(CodeExecutionInterrupted, "the call broke off")
	for _, outcome := range []Outcome{Rejected(denial), Failed(broken), {Status: StatusTimeout, Error: timeout}} {
		var received Outcome
		require.Nil(t, Unmarshal(Marshal(outcome), &received))
		assert.Equal(t, outcome.Error, received.ErrorForParent())
	}
	namesKeys := Rejected(&Error{Code: CodeContextInvalid, Message: "context /input/078-05 is not a string"})
	assert.Equal(t, &Error{Code: CodeContextInvalid}, namesKeys.ErrorForParent())
	assert.Nil(t, (&Outcome{}).ErrorForParent())
}
