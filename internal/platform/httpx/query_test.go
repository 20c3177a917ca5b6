package httpx

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAnUnknownParameterIsAnsweredWithTheKnownOnes(t *testing.T) {
	request := httptest.NewRequest(http.MethodGet, "/?limt=1", nil)
	_, fault := Query(request, "after", "limit")
	assert.Equal(t, "?limt is not a parameter of this route; it takes: after, limit", fault.Message)
	_, fault = Query(request)
	assert.Equal(t, "?limt is not a parameter of this route; it takes: none", fault.Message)
}
