package protocol

import (
	"strings"
	"testing"
	"unsafe"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const awkward = `{"big":9007199254740993,"price":1.10,"huge":1e400,"nul":"\u0000","half":"\ud83d",` +
	`"escaped":"\u00e9\/","plain":"é<&>"}`

func TestRawValuesAreNeverRetyped(t *testing.T) {
	var result Result
	require.Nil(t, Unmarshal([]byte(`{"data": `+awkward+"}\n"), &result))
	assert.Equal(t, `{"context_type":"","schema_version":"","data":`+awkward+`}`, string(Marshal(result)))
}

// Raw relies on the library decoding from the caller's slice, and not from a buffer that it reuses.
func TestRawSharesTheInput(t *testing.T) {
	input := []byte(`{"data":[1,2,3]}`)
	var result Result
	require.Nil(t, Unmarshal(input, &result))
	assert.Same(t, &input[8], unsafe.SliceData(result.Data))
}

func TestUnmarshalNamesTheFieldAndNotTheValue(t *testing.T) {
	for body, want := range map[string]string{
		`{"delegation_depth":"secret"}`:                    "delegation_depth must be a whole number",
		`{"delegation_depth":1.5}`:                         "delegation_depth must be a whole number",
		`{"originator":["secret"]}`:                        "originator must be a string",
		`{"context":{"acp_sources":"secret"}}`:             "context/acp_sources must be an array",
		`{"context":{"payload":{"a":1,"a":"secret"}}}`:     "context/payload/a is a duplicate key",
		`{"context":{"payload":{"a":secret}}}`:             "context/payload/a is not valid JSON",
		`["secret"]`:                                       "the body must be an object",
		"{\"originator\":\"secret\xff\"}":                  "the body is not UTF-8",
		`{} "secret"`:                                      "the body is not valid JSON",
		``:                                                 "the body is not valid JSON",
		`{"x":` + strings.Repeat("[", 20_000) + `"secret"`: "is not valid JSON",
	} {
		err := Unmarshal([]byte(body), &Delegate{})
		require.NotNil(t, err, body)
		assert.Contains(t, err.Message, want)
		assert.NotContains(t, string(Marshal(err)), "secret")
	}
}

func TestUnmarshalIsExactAndLenient(t *testing.T) {
	var m DelegateResult
	body := "\ufeff" + `{"Status":"SUCCESS","unknown":1,"result":{"data":null},"tokens":null}`
	require.Nil(t, Unmarshal([]byte(body), &m))
	assert.Empty(t, m.Status)
	assert.Nil(t, m.Result.Data)
	assert.Nil(t, m.Tokens)
	assert.Equal(t, "unknown is not a known field", UnmarshalStrict([]byte(`{"unknown":1}`), &m).Message)
}

func TestNesting(t *testing.T) {
	nest := func(n int) Raw { return Raw(strings.Repeat("[", n) + strings.Repeat("]", n)) }
	assert.Nil(t, nest(128).CheckNesting("it", 128, 0))
	assert.Nil(t, nest(129).CheckNesting("it", 128, 1))
	assert.Contains(t, nest(129).CheckNesting("it", 128, 0).Message, "limits.max_nesting (128)")
	assert.Nil(t, Raw(`["\"[[[[", [], [], []]`).CheckNesting("it", 2, 0))
}

func depthOf(value Raw) (deepest int) {
	for decoder := jsontext.NewDecoder(strings.NewReader(string(value)), JSONOptions); ; {
		if _, err := decoder.ReadToken(); err != nil {
			return deepest
		}
		deepest = max(deepest, decoder.StackDepth())
	}
}

// roundTrips checks that whatever decodes can be validated, encoded and decoded again to the same bytes.
func roundTrips[T any](t *testing.T, body []byte, validate func(*T)) {
	var first, second T
	if Unmarshal(body, &first) != nil {
		return
	}
	validate(&first)
	encoded := Marshal(&first)
	require.Nil(t, Unmarshal(encoded, &second))
	assert.Equal(t, string(encoded), string(Marshal(&second)))
}

func FuzzMessages(f *testing.F) {
	for _, seed := range []string{
		`{"protocol_version":"1","message_type":"DELEGATE","delegation_id":"r~a~b~x","originator":"a",
		  "delegate":"c","capability_id":"x","delegation_depth":2,"callback_url":"u","timeout_seconds":1,
		  "context":{"acp_sources":[{"context_type":"t"}],"payload":{"t":` + awkward + `}}}`,
		`{"protocol_version":"1","message_type":"DELEGATE_RESULT","delegation_id":"r","status":"FAILED",
		  "error":{"code":"\ud83d"},"tokens":{"total_tokens":1}}`,
		`{"protocol_version":"1","message_type":"PROGRESS","delegation_id":"r","sequence":1,"fraction":0.5}`,
		`{"protocol_version":"1","message_type":"REQUEST","delegation_id":"r","app_id":"a",
		  "models":["m"],"max_tokens":null}`,
		`{"records":[{"delegation_id":"r","status":"SUCCESS"},null]}`, `{"fraction":1e999}`, `null`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		roundTrips(t, body, func(m *Delegate) {
			if m.Validate() == nil {
				_ = m.CheckChain("b", "c", "2")
			}
			payload := m.Context.Payload
			assert.Equal(t, depthOf(payload) > 2, payload.CheckNesting("it", 2, 0) != nil)
		})
		roundTrips(t, body, func(m *DelegateResult) {
			_ = m.Validate()
			m.Error = m.Error.Bounded()
		})
		roundTrips(t, body, func(m *Progress) { _ = m.Validate() })
		roundTrips(t, body, func(m *Cancel) { _ = m.Validate() })
		roundTrips(t, body, func(m *Request) { _ = m.Validate(TypeRequest) })
		roundTrips(t, body, func(m *Records) {
			for _, record := range m.Records {
				_ = record.Validate()
			}
		})
	})
}

func TestLongListsAreCutWhileDecodingAndRefused(t *testing.T) {
	many := "[" + strings.Repeat("{},", 100_000) + "{}]"
	var result DelegateResult
	body := `{"sub_delegations":` + many + `,"error":{"details":` + many + `},"status":"FAILED"}`
	require.Nil(t, Unmarshal([]byte(body), &result))
	assert.Len(t, result.SubDelegations, maxDecoded)
	assert.Len(t, result.Error.Details, maxDecoded)
	assert.Equal(t, StatusFailed, result.Status)
	assert.Contains(t, result.Validate().Message, "sub_delegations may list at most")
}

func TestEncodeKeepsAPayloadAsWritten(t *testing.T) {
	written := Raw("{ \"hole\": " + string(Hole) + ",\n\"rest\": " + awkward + " }")
	result := &Result{Data: written}
	var decoded DelegateResult
	require.Nil(t, Unmarshal(DelegateResult{Outcome: Outcome{Result: result}}.Encode(), &decoded))
	assert.Equal(t, written, decoded.Result.Data)
	assert.Equal(t, written, result.Data)
}
