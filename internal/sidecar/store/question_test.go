package store

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/dbtest"
)

func TestQuestions(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, newStore func() string) {
		s := &suite{t: t, source: newStore()}
		s.open()
		defer s.Close()
		for name, test := range map[string]func(*suite){
			"the sender lets one answer go at a time": oneAnswerAtATime,
			"the delegate admits one answer":          oneAnswerIsAdmitted,
			"a question outlasts retention for a day": questionOutlastsRetention,
			"a question stays as long as its answer":  questionStaysWithItsAnswer,
			"a session is found by name and user":     sessionsAreFound,
		} {
			t.Run(name, func(t *testing.T) { test(&suite{Store: s.Store, t: t}) })
		}
	})
}

var which = protocol.Asked(&protocol.Question{Message: "Which?", Schema: protocol.Raw(`{"type":"string"}`)})

// asking returns a delegation that was accepted, and has then ended with a question.
func (s *suite) asking() *Delegation {
	d := s.create()
	require.True(s.t, must(s.Accepted(d.ID)))
	require.NotNil(s.t, must(s.End(d, which, false)))
	return d
}

func (s *suite) answerTo(asking *Delegation) *Delegation {
	d := s.pending()
	d.Terms.Turn = asking.Terms.Next(asking.ID, true)
	return d
}

func (s *suite) askingTask() *Task {
	t := s.startTask()
	_, _, err := s.EndTask(t, Ending{
		Guard: WhileOpen(t), State: protocol.Raw(`{"step":1}`), ReplacesState: true,
		Seal: func([]protocol.SubDelegation) (protocol.Outcome, []byte) { return which, []byte(`{}`) },
	})
	require.NoError(s.t, err)
	return t
}

func (s *suite) answerTask(asking *Task) *Task {
	t := *asking
	t.Ref = NewTaskRef("z", protocol.NewID(s.Now()))
	t.State = agentapi.TaskQueued
	t.Terms.Turn = asking.Terms.Next(asking.Ref.ID(), true)
	return &t
}

func oneAnswerAtATime(s *suite) {
	asking := s.asking()
	assert.Equal(s.t, asking.Context, must(s.QuestionContext(s.t.Context(), asking.ID)))
	assert.Nil(s.t, s.read(asking).Result)
	send := func() *Delegation {
		require.Equal(s.t, 1, race(func() bool { return s.Create(s.answerTo(asking), Admission{}) == nil }))
		return must(s.DelegationBrief(s.t.Context(), s.read(asking).Asked.AnsweredBy))
	}

	must(s.End(send(), protocol.Rejected(protocol.Errorf(protocol.CodeOverloaded, "full")), false))
	assert.Equal(s.t, agentapi.QuestionOpen, s.read(asking).Asked.Status, "after a refusal")
	must(s.End(send(), failure, true))
	assert.Equal(s.t, agentapi.QuestionOpen, s.read(asking).Asked.Status, "after a cancel before the acceptance")

	accepted := send()
	must(s.Accepted(accepted.ID))
	must(s.End(accepted, failure, true))
	assert.Equal(s.t, QuestionState{Status: agentapi.QuestionAnswered, AnsweredBy: accepted.ID}, s.read(asking).Asked)
	assert.Nil(s.t, must(s.QuestionContext(s.t.Context(), asking.ID)))
	turns, _, err := s.Delegations(s.t.Context(), Filter{Conversation: asking.ID, Limit: 10})
	require.NoError(s.t, err)
	assert.Len(s.t, turns, 4)
}

func oneAnswerIsAdmitted(s *suite) {
	asking := s.askingTask()
	cancelled := s.answerTask(asking)
	require.True(
		s.t,
		must(s.Admit(&Task{Ref: cancelled.Ref, State: agentapi.TaskRefused, CreatedAt: s.Now(), Deadline: s.Now()})),
	)
	assert.False(s.t, must(s.Admit(cancelled)), "its CANCEL came first, so it must not use the question up")

	assert.Equal(s.t, 1, race(func() bool { return must(s.Admit(s.answerTask(asking))) }))
	second := s.answerTask(asking)
	assert.False(s.t, must(s.Admit(second)))
	refused := must(s.WholeTask(s.t.Context(), second.Ref))
	assert.Equal(s.t, agentapi.TaskRefused, refused.State)
	assert.Equal(s.t, protocol.CodeQuestionAnswered, refused.Failure.Code)
	assert.Nil(s.t, refused.Payload)
}

func questionOutlastsRetention(s *suite) {
	ctx := s.t.Context()
	asking, task := s.asking(), s.askingTask()
	purge := func() { require.NoError(s.t, s.Purge(ctx, s.Now().Add(time.Hour), func(Abandoned) {})) }
	purge()
	assert.Equal(s.t, asking.Context, must(s.QuestionContext(ctx, asking.ID)))
	assert.WithinDuration(s.t, s.Now().Add(24*time.Hour), s.read(asking).Asked.Until, time.Minute)
	earlier := must(s.EarlierTask(ctx, task.Ref))
	assert.WithinDuration(s.t, s.Now().Add(24*time.Hour), earlier.Asked.Until, time.Minute)
	assert.Equal(s.t, which.Question.Schema, earlier.Schema)

	// A day passes.
	for table, ref := range map[string]string{"delegations": string(asking.ID), "tasks": string(task.Ref)} {
		must(s.db.Exec(`UPDATE `+table+` SET question_until = ? WHERE ref = ?`, millis(s.Now()), ref))
	}
	assert.Equal(s.t, protocol.ErrQuestionExpired(), protocol.AsError(s.Create(s.answerTo(asking), Admission{})))
	assert.False(s.t, must(s.Admit(s.answerTask(task))))
	purge()
	assert.Nil(s.t, s.read(asking))
	expired := must(s.ExpiredQuestions(ctx, 10))
	require.Len(s.t, expired, 1, "the task stays until its agent has been told")
	assert.JSONEq(s.t, `{"step":1}`, string(expired[0].AgentState))
	require.NoError(s.t, s.CloseQuestion(task.Ref))
	purge()
	assert.Nil(s.t, must(s.Task(ctx, task.Ref)))
}

func questionStaysWithItsAnswer(s *suite) {
	purge := func() { require.NoError(s.t, s.Purge(s.t.Context(), s.Now().Add(time.Hour), func(Abandoned) {})) }
	asking := s.asking()
	answer := s.answerTo(asking)
	require.NoError(s.t, s.Create(answer, Admission{}))
	must(s.Accepted(answer.ID))
	must(s.End(answer, which, false))
	purge()
	assert.NotNil(s.t, s.read(asking))

	must(s.CancelQuestion(answer.ID))
	require.NoError(s.t, s.PostponeCancel(answer.ID, time.Time{}))
	purge()
	purge()
	assert.Nil(s.t, s.read(asking))
}

func sessionsAreFound(s *suite) {
	for _, user := range []string{"buyer", "seller"} {
		d := s.pending()
		d.Terms.Session = "default"
		d.Terms.UserID = user
		require.NoError(s.t, s.Create(d, Admission{}))
	}
	for user, want := range map[string]int{"": 2, (&Terms{UserID: "buyer"}).ClaimedUser(): 1} {
		filter := Filter{Session: SessionKey(nil, "default"), SessionFor: user, Limit: 10}
		turns, _, err := s.Delegations(s.t.Context(), filter)
		require.NoError(s.t, err)
		assert.Len(s.t, turns, want)
	}
}
