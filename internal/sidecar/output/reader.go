package output

import (
	"context"
	"fmt"
	"strconv"

	"imdp/internal/client/agentapi"
	"imdp/internal/protocol"
)

// readSize is about how much text a reader holds at one time.
const readSize = 32 << 10

// Reader turns one log into events for one caller. It announces each place where the text does not follow what the
// caller has had.
type Reader struct {
	logs *Logs
	at   protocol.Position
	pass func([]agentapi.OutputEvent)
}

// NewReader returns a reader that calls pass with the events after the one with the given id, or with all events if
// the id is empty. The error is a *protocol.Error.
func (l *Logs) NewReader(lastEventID string, pass func([]agentapi.OutputEvent)) (*Reader, error) {
	at, ok := parseEventID(lastEventID)
	if !ok {
		return nil, protocol.Errorf(protocol.CodeInvalidMessage,
			"Last-Event-ID must be the id of an output event of this delegation")
	}
	return &Reader{logs: l, at: at, pass: pass}, nil
}

// Finish passes on the rest of the output of a delegation that has ended, and announces what is missing of it.
// End is where the delegate's result says that the output ends. It is nil if there was no such result, as after a
// cancel or a timeout. Then text may have been on its way, so that is announced too.
func (r *Reader) Finish(ctx context.Context, ref Ref, end *protocol.Position) error {
	if err := r.CatchUp(ctx, ref); err != nil {
		return err
	}
	if end == nil {
		end = &protocol.Position{Attempt: r.at.Attempt, Part: protocol.PartUnknown}
	}
	if r.at.Before(*end) {
		r.pass(r.moveTo(nil, *end))
	}
	return nil
}

// CatchUp passes on what the log has now.
func (r *Reader) CatchUp(ctx context.Context, ref Ref) error {
	for {
		pieces, end, err := r.logs.read(ctx, ref, r.at, readSize)
		if len(pieces) == 0 {
			return err
		}
		events := make([]agentapi.OutputEvent, 0, len(pieces))
		for _, piece := range pieces {
			events = r.moveTo(events, piece.Position)
			if piece.Text != "" {
				r.at = piece.End()
				events = append(events, agentapi.OutputEvent{ID: eventID(r.at), Text: piece.Text})
			}
		}
		r.pass(events)
		if err := ctx.Err(); err != nil || !r.at.Before(end) {
			return err
		}
	}
}

// moveTo appends a break for each reason why a position does not follow the reader's.
func (r *Reader) moveTo(events []agentapi.OutputEvent, to protocol.Position) []agentapi.OutputEvent {
	for r.at.Before(to) {
		reason := agentapi.BreakLost
		next := to
		if to.Attempt > r.at.Attempt {
			reason = agentapi.BreakNewAttempt
			next = protocol.Position{Attempt: to.Attempt}
		} else if to.Part == protocol.PartCut {
			reason = agentapi.BreakLimit
		}
		r.at = next
		r.logs.metrics.OutputBreak(string(reason))
		events = append(events, agentapi.OutputEvent{ID: eventID(r.at), Break: &agentapi.OutputBreak{Reason: reason}})
	}
	return events
}

func eventID(at protocol.Position) string {
	return strconv.FormatInt(at.Attempt, 10) + "." + strconv.FormatInt(at.Part, 10) + "." +
		strconv.FormatInt(at.Offset, 10)
}

func parseEventID(id string) (at protocol.Position, ok bool) {
	if id == "" {
		return protocol.Position{Attempt: 1}, true
	}
	_, err := fmt.Sscanf(id, "%d.%d.%d", &at.Attempt, &at.Part, &at.Offset)
	return at, err == nil && at.Valid() && at.Attempt > 0 && eventID(at) == id
}
