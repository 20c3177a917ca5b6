package httpx

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestA405ListsTheMethodsOfItsRoute(t *testing.T) {
	router := NewRouter(func() bool { return true })
	router.Post("/things", http.NotFound)
	router.Get("/things", http.NotFound)
	router.Delete("/things/{id}", http.NotFound)
	for path, want := range map[string][]string{"/things": {"GET", "POST"}, "/things/1": {"DELETE"}} {
		answer := httptest.NewRecorder()
		router.ServeHTTP(answer, httptest.NewRequest(http.MethodPut, path, nil))
		assert.Equal(t, http.StatusMethodNotAllowed, answer.Code, path)
		assert.Equal(t, want, answer.Header().Values("Allow"), path)
	}
}
