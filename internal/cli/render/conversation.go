package render

import (
	"fmt"
	"io"
	"strings"
	"time"

	"imdp/internal/capability/form"
	"imdp/internal/cli/explain"
	"imdp/internal/client/agentapi"
	"imdp/internal/platform/plain"
	"imdp/internal/protocol"
)

// maxFields is how many fields of a question are named before the rest are only counted.
const maxFields = 20

// Thread writes the turns of a conversation in order, each with the hops under it. It marks the chosen one.
func Thread(w io.Writer, turns []*explain.Hop, chosen protocol.ID) {
	fmt.Fprintf(w, "A conversation of %d turns:\n", len(turns))
	for i, turn := range turns {
		number := fmt.Sprintf("%d. ", i+1)
		if turn.DelegationID == chosen {
			number = fmt.Sprintf("%d* ", i+1)
		}
		fmt.Fprintln(w)
		hop(w, turn, number, strings.Repeat(" ", len(number)))
	}
}

// Status is the status as people are shown it. Work that has ended with a question has not failed.
func Status(status protocol.Status, cause *protocol.Error) protocol.Status {
	if cause != nil && protocol.IsQuestion(status, cause.Code) {
		return protocol.StatusInputRequired
	}
	return status
}

// endFields writes how work has ended: with a question, an error, or neither. Only a sender's sidecar has q.
func endFields(w io.Writer, indent string, status protocol.Status, cause *protocol.Error, q *agentapi.Question) {
	if Status(status, cause) != protocol.StatusInputRequired {
		errorFields(w, indent, cause)
		return
	}
	field(w, indent, "question", cause.Message)
	switch {
	case q == nil:
	case q.Open():
		field(w, indent, "takes", fieldsOf(q.Schema))
		field(w, indent, "expires", q.ExpiresAt.Local().Format(time.DateTime))
	case q.Status == agentapi.QuestionAnswered:
		field(w, indent, "answered by", string(q.AnsweredBy))
	default:
		field(w, indent, "unanswered", string(q.Status))
	}
}

// fieldsOf sums up a question's schema in one line.
func fieldsOf(schema protocol.Raw) string {
	f := form.Of(schema)
	if f.Bare {
		return string(f.Fields[0].Kind)
	}
	var fields []string
	for _, field := range f.Fields {
		optional := "?"
		if field.Required {
			optional = ""
		}
		fields = append(fields, plain.Line(field.Name)+optional+": "+string(field.Kind))
	}
	return "{" + plain.List(fields, maxFields) + "}"
}

// questionNote is what a list says of a question.
func questionNote(q *agentapi.Question) string {
	return string(q.Status) + ": " + shortFirstLine(q.Message)
}

// AnswerFaults says what is wrong with an answer, with one line for each field.
func AnswerFaults(refusal *protocol.Error) string {
	lines := []string{"the answer does not fit the question, which stays open"}
	for _, detail := range refusal.Details {
		lines = append(lines, plain.Line(detail.Path+": "+detail.Message))
	}
	if len(refusal.Details) == 0 {
		lines = append(lines, refusal.Message)
	}
	return strings.Join(lines, "\n")
}

// RefusedAnswer writes AnswerFaults below a question.
func RefusedAnswer(w io.Writer, refusal *protocol.Error) {
	field(w, "  ", "refused", AnswerFaults(refusal))
}
