package apitest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3filter"
	"github.com/go-json-experiment/json"
)

const eventStream = "text/event-stream"

// Exchange is a request and its answer, with both bodies read.
type Exchange struct {
	// Path is the URL's path, or the name of a webhook.
	Path        string
	Request     *http.Request
	RequestBody []byte
	Status      int
	Header      http.Header
	Body        []byte
}

// Operation names the exchange's operation as Operations does. It is "" if the document has none.
func (d *Document) Operation(e Exchange) string {
	if route, _ := d.route(e.Request.Method, e.Path); route != nil {
		return route.Method + " " + route.Path
	}
	return ""
}

func (d *Document) input(e Exchange) (*openapi3filter.RequestValidationInput, error) {
	route, params := d.route(e.Request.Method, e.Path)
	if route == nil {
		return nil, fmt.Errorf("%s %s is not documented", e.Request.Method, e.Path)
	}
	request := e.Request.Clone(context.Background())
	request.Body = io.NopCloser(bytes.NewReader(e.RequestBody))
	return &openapi3filter.RequestValidationInput{
		Request:    request,
		Route:      route,
		PathParams: params,
		Options: &openapi3filter.Options{
			IncludeResponseStatus: true,
			SkipSettingDefaults:   true,
			AuthenticationFunc:    openapi3filter.NoopAuthenticationFunc,
		},
	}, nil
}

// CheckRequest returns an error if the request does not match the document.
func (d *Document) CheckRequest(e Exchange) error {
	input, err := d.input(e)
	if err != nil {
		return err
	}
	parameters := slices.Concat(input.Route.Operation.Parameters, input.Route.PathItem.Parameters)
	for name := range e.Request.URL.Query() {
		if parameters.GetByInAndName(openapi3.ParameterInQuery, name) == nil {
			return fmt.Errorf("?%s is not documented", name)
		}
	}
	return openapi3filter.ValidateRequest(context.Background(), input)
}

// CheckAnswer returns an error if the answer does not match the document.
func (d *Document) CheckAnswer(e Exchange) error {
	input, err := d.input(e)
	if err != nil {
		return err
	}
	// The library does not check the events of a stream, and it ignores a body where none is documented.
	response := input.Route.Operation.Responses.Status(e.Status)
	if response == nil {
		return fmt.Errorf("status %d is not documented", e.Status)
	}
	if len(response.Value.Content) == 0 && len(e.Body) > 0 {
		return errors.New("the answer has a body, and none is documented")
	}
	media := response.Value.Content[eventStream]
	if media != nil && e.Header.Get("Content-Type") == eventStream {
		return d.checkEvents(media, string(e.Body))
	}
	return openapi3filter.ValidateResponse(context.Background(), &openapi3filter.ResponseValidationInput{
		RequestValidationInput: input,
		Status:                 e.Status,
		Header:                 e.Header,
		Body:                   io.NopCloser(bytes.NewReader(e.Body)),
		Options:                input.Options,
	})
}

// checkEvents checks each event against the schema that x-events names for it.
func (d *Document) checkEvents(media *openapi3.MediaType, stream string) error {
	schemas, _ := media.Extensions["x-events"].(map[string]any)
	event := ""
	for line := range strings.Lines(stream) {
		if name, ok := strings.CutPrefix(line, "event: "); ok {
			event = strings.TrimSpace(name)
		} else if data, ok := strings.CutPrefix(line, "data: "); ok {
			schema := d.spec.Components.Schemas[fmt.Sprint(schemas[event])]
			if schema == nil {
				return fmt.Errorf("event %q is not documented", event)
			}
			var value any
			if err := json.Unmarshal([]byte(data), &value); err != nil {
				return err
			}
			if err := schema.Value.VisitJSON(value, openapi3.EnableJSONSchema2020()); err != nil {
				return fmt.Errorf("event %s: %w", event, err)
			}
		}
	}
	return nil
}

// Tap is a transport that shows each whole exchange to Seen before its caller gets the answer.
type Tap struct {
	Next http.RoundTripper
	Seen func(Exchange)
}

// RoundTrip implements http.RoundTripper.
func (t Tap) RoundTrip(r *http.Request) (response *http.Response, err error) {
	e := Exchange{Path: r.URL.Path, Request: r.Clone(r.Context())}
	if r.Body != nil {
		defer r.Body.Close()
		if e.RequestBody, err = io.ReadAll(r.Body); err != nil {
			return nil, err
		}
		e.Request.Body = http.NoBody
		if len(e.RequestBody) > 0 {
			e.Request.Body = io.NopCloser(bytes.NewReader(e.RequestBody))
		}
	}
	if response, err = t.Next.RoundTrip(e.Request); err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if e.Body, err = io.ReadAll(response.Body); err != nil {
		return nil, err
	}
	e.Status = response.StatusCode
	e.Header = response.Header
	t.Seen(e)
	read := *response
	read.Body = io.NopCloser(bytes.NewReader(e.Body))
	return &read, nil
}
