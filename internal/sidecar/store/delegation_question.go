package store

import (
	"context"
	"time"

	"imdp/internal/client/agentapi"
	"imdp/internal/platform/sqldb"
	"imdp/internal/protocol"
)

// The delegate decides which answer a question takes. The sender only marks its question as answered while an answer is
// on its way, so that a second one is refused before governance is asked, and takes the mark back if the first is
// refused.

// QuestionState is what has become of the question with which a delegation ended.
type QuestionState struct {
	Status agentapi.QuestionStatus
	// Until is when the question expires. It is the zero time once the context has been deleted.
	Until      time.Time
	AnsweredBy protocol.ID
}

const questionColumns = `COALESCE(question_status, ''), question_until, COALESCE(answered_by, '')`

func (q *QuestionState) targets() []any {
	return []any{(*string)(&q.Status), moment{&q.Until}, (*string)(&q.AnsweredBy)}
}

// StatusAt returns the question's status at the given time.
func (q QuestionState) StatusAt(now time.Time) agentapi.QuestionStatus {
	if q.Status == agentapi.QuestionOpen && !now.Before(q.Until) {
		return agentapi.QuestionExpired
	}
	return q.Status
}

// CheckOpen returns the error for an answer that comes at the given time, or nil if the question can take it.
func (q QuestionState) CheckOpen(now time.Time) *protocol.Error {
	switch q.StatusAt(now) {
	case agentapi.QuestionOpen:
		return nil
	case agentapi.QuestionAnswered:
		return protocol.ErrQuestionAnswered(q.AnsweredBy)
	}
	return protocol.ErrQuestionExpired()
}

// QuestionContext reads the context that is kept for the answer to a question. It returns nil if that has been deleted.
func (s *Store) QuestionContext(ctx context.Context, id protocol.ID) (kept protocol.Raw, err error) {
	const query = `SELECT ` + storedContext + ` FROM delegations WHERE ref = ? AND question_until IS NOT NULL`
	_, err = sqldb.Get(s.db.Read(ctx), []any{(*[]byte)(&kept)}, query, string(id))
	return kept, err
}

func (s *Store) lockQuestion(tx sqldb.Tx, id protocol.ID) (q QuestionState, err error) {
	query := `SELECT ` + questionColumns + ` FROM delegations WHERE ref = ?` + s.db.ForUpdate()
	_, err = sqldb.Get(tx, q.targets(), query, string(id))
	return q, err
}

// insertInTx is insert, and also marks the question that d answers.
func (s *Store) insertInTx(tx sqldb.Tx, d *Delegation, admit Admission) (refusal, err error) {
	if !d.Terms.IsAnswer() || d.Status.Ended() {
		return s.insert(tx, d, admit)
	}
	question, err := s.lockQuestion(tx, d.Terms.Continues)
	if err != nil {
		return nil, err
	}
	if closed := question.CheckOpen(s.Now()); closed != nil {
		return closed, nil
	}
	if refusal, err = s.insert(tx, d, admit); refusal == nil {
		tx.Queue(`UPDATE delegations SET question_status = 'answered', answered_by = ? WHERE ref = ?`,
			string(d.ID), string(d.Terms.Continues))
	}
	return refusal, err
}

// endInTx is end, and also settles the question that the delegation answers.
func (s *Store) endInTx(tx sqldb.Tx, open *Delegation, outcome protocol.Outcome, owesCancel bool) (*Delegation, error) {
	if !open.Terms.IsAnswer() {
		return s.end(tx, open, outcome, owesCancel)
	}
	// Every transaction locks a question before its answer.
	if _, err := s.lockQuestion(tx, open.Terms.Continues); err != nil {
		return nil, err
	}
	const query = `SELECT 1 FROM delegations WHERE ref = ? AND status = 'RUNNING'`
	accepted, err := sqldb.Get(tx, []any{new(int)}, query, string(open.ID))
	if err != nil {
		return nil, err
	}
	ended, err := s.end(tx, open, outcome, owesCancel)
	if ended == nil {
		return nil, err
	}
	set := deleteContext
	bySidecar := outcome.ErrorAuthor == protocol.AuthorSidecar
	switch code := outcome.ErrorCode(); {
	case accepted || !bySidecar || code == protocol.CodeQuestionAnswered:
	case code == protocol.CodeQuestionExpired:
		set += `, question_status = 'expired', answered_by = NULL`
	case owesCancel || outcome.Status == protocol.StatusRejected || code == protocol.CodeCancelled:
		// The delegate is not known to have taken this answer. If it has, it refuses the next.
		set = `question_status = 'open', answered_by = NULL`
	}
	tx.Queue(`UPDATE delegations SET `+set+` WHERE ref = ? AND answered_by = ?`,
		string(open.Terms.Continues), string(open.ID))
	return ended, nil
}

// deleteContext is for a delegation that has ended with a question.
const deleteContext = `question_until = NULL, payload = NULL`

// CancelQuestion closes a delegation's question if it is open, and reports whether it did. The delegation then owes a
// CANCEL, by which the delegate closes the question too.
func (s *Store) CancelQuestion(id protocol.ID) (bool, error) {
	now := millis(s.Now())
	return changed(s.db.Exec(`UPDATE delegations SET question_status = 'cancelled', send_at = ?, `+deleteContext+`
		WHERE ref = ? AND question_status = 'open' AND question_until > ?`, now, string(id), now))
}

// purgeQuestionContexts deletes the contexts of the questions that have expired.
func (s *Store) purgeQuestionContexts(ctx context.Context) error {
	const query = `SELECT ref FROM delegations WHERE question_until <= ? LIMIT ?`
	for {
		expired, err := sqldb.Select(s.db.Read(ctx), sqldb.Column[string], query, millis(s.Now()), purgeBatch)
		if len(expired) == 0 {
			return err
		}
		err = s.db.Tx(func(tx sqldb.Tx) error {
			for _, ref := range expired {
				tx.Queue(`UPDATE delegations SET `+deleteContext+` WHERE ref = ?`, ref)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
}
