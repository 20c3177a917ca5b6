package store

import (
	"context"
	"time"

	"imdp/internal/client/agentapi"
	"imdp/internal/platform/sqldb"
	"imdp/internal/protocol"
)

// EarlierTask is a task with all that it has left for the next turn of its conversation.
type EarlierTask struct {
	Task
	Asked QuestionState
	// Schema is that of its question, while that is open.
	Schema protocol.Raw
}

// taskQuestionColumns are read like questionColumns. A task's question that is not answered is open until it expires.
const taskQuestionColumns = `CASE WHEN answered_by IS NULL THEN 'open' ELSE 'answered' END, question_until,
	COALESCE(answered_by, '')`

const selectEarlier = `SELECT ` + taskColumns + `, agent_state, question_schema, ` + taskQuestionColumns + `
	FROM tasks `

func scanEarlier(row sqldb.Row) (*EarlierTask, error) {
	t := &EarlierTask{}
	targets := append(t.columns(), (*[]byte)(&t.AgentState), (*[]byte)(&t.Schema))
	return t, row.Scan(append(targets, t.Asked.targets()...)...)
}

// Asks reports whether the task has ended with a question.
func (t *Task) Asks() bool { return t.Failure != nil && protocol.IsQuestion(t.Status, t.Failure.Code) }

// EarlierTask reads the task that a follow-up continues. It returns nil if there is none.
func (s *Store) EarlierTask(ctx context.Context, ref TaskRef) (*EarlierTask, error) {
	return first(sqldb.Select(s.db.Read(ctx), scanEarlier, selectEarlier+`WHERE ref = ?`, string(ref)))
}

// admitAnswer stores a task that carries an answer, and uses up the question in the same commit. If the question is no
// longer open, it stores a refusal in the task's place and reports false.
func (s *Store) admitAnswer(t *Task) (admitted bool, err error) {
	asking := string(NewTaskRef(t.Ref.Sender(), t.Terms.Continues))
	lock := `SELECT ` + taskQuestionColumns + ` FROM tasks WHERE ref = ?` + s.db.ForUpdate()
	err = s.db.Tx(func(tx sqldb.Tx) error {
		admitted = false
		var question QuestionState
		_, err := sqldb.Get(tx, question.targets(), lock, asking)
		if err != nil {
			return err
		}
		if closed := question.CheckOpen(s.Now()); closed != nil {
			refused := *t
			refused.State = agentapi.TaskRefused
			refused.Status = protocol.StatusRejected
			refused.Failure = closed
			refused.Attempt = 0
			refused.OwesVerify = false
			refused.Payload = nil
			_, err = insertTask(tx, &refused)
			return err
		}
		if admitted, err = insertTask(tx, t); admitted {
			tx.Queue(`UPDATE tasks SET answered_by = ?, `+closeQuestion+` WHERE ref = ?`, string(t.Ref.ID()), asking)
		}
		return err
	})
	return admitted && err == nil, err
}

const closeQuestion = `question_until = NULL, question_schema = NULL`

// forNextTurn returns the assignments, each with a comma before it, by which an ending stores the agent's state and
// question. Most endings have neither.
func (e Ending) forNextTurn(t *Task, question *protocol.Question, now time.Time) (set string, args []any) {
	if e.ReplacesState {
		set = `, agent_state = ?`
		args = append(args, []byte(e.State))
	}
	if question != nil {
		set += `, question_until = ?, question_schema = ?`
		args = append(args, millis(now.Add(protocol.QuestionLifetime)), []byte(question.Schema))
	} else if t.Terms.IsAnswer() && t.Attempt == 0 {
		// The agent never got this answer, and no other can come. It is told so as if its question had expired.
		set += `, question_until = 0`
	}
	return set, args
}

// ExpireQuestion makes a task's question expire now, if it is open.
func (s *Store) ExpireQuestion(ref TaskRef) error {
	// Zero has passed on the clock of every replica.
	_, err := s.db.Exec(`UPDATE tasks SET question_until = 0 WHERE ref = ? AND question_until IS NOT NULL`, string(ref))
	return err
}

// ExpiredQuestions reads up to limit tasks whose question has expired and has not been closed.
func (s *Store) ExpiredQuestions(ctx context.Context, limit int) ([]*EarlierTask, error) {
	const query = selectEarlier + `WHERE question_until <= ? ORDER BY question_until LIMIT ?`
	return sqldb.Select(s.db.Read(ctx), scanEarlier, query, millis(s.Now()), limit)
}

// CloseQuestion stores that nothing is left to do about a question that has expired.
func (s *Store) CloseQuestion(ref TaskRef) error {
	_, err := s.db.Exec(`UPDATE tasks SET `+closeQuestion+` WHERE ref = ?`, string(ref))
	return err
}
