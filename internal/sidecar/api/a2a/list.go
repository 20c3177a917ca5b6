package a2a

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	sdk "github.com/a2aproject/a2a-go/v2/a2a"

	"imdp/internal/client/agentapi"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/originator"
	"imdp/internal/sidecar/store"
)

const (
	defaultPageSize = 50
	maxPageSize     = 100
	// windowSize is how many delegations a list looks at together. A2A wants tasks counted, and sorted by their last
	// change, which the store has no index for. So both hold within a window, and the windows go back in time.
	windowSize = 1000
	// windowRoom is the memory to reserve for one window.
	windowRoom = originator.LoadCopies * store.MaxPageBytes
)

// position is a place in a list: a window, and the last task that has been shown of it.
type position struct {
	// window is the store's cursor, or zero for the newest delegations.
	window    int64
	updatedAt int64
	id        protocol.ID
}

func positionOf(window int64, turn *agentapi.Summary) position {
	return position{window: window, updatedAt: updatedAt(turn).UnixMilli(), id: turn.DelegationID}
}

// compare puts the most recently changed task first.
func (p position) compare(other position) int {
	return cmp.Or(cmp.Compare(other.updatedAt, p.updatedAt), cmp.Compare(other.id, p.id))
}

func (p position) token() string { return fmt.Sprintf("%d.%d.%s", p.window, p.updatedAt, p.id) }

func parsePosition(token string) (position, *protocol.Error) {
	if token == "" {
		return position{}, nil
	}
	window, rest, _ := strings.Cut(token, ".")
	updatedAt, id, _ := strings.Cut(rest, ".")
	p := position{id: protocol.ID(id)}
	// A number that cannot be read makes the token differ.
	p.window, _ = strconv.ParseInt(window, 10, 64)
	p.updatedAt, _ = strconv.ParseInt(updatedAt, 10, 64)
	return p, protocol.Require(p.token() == token && p.window >= 0, "/pageToken", "must be a nextPageToken")
}

func (c *call) list(ctx context.Context, request *sdk.ListTasksRequest) (*sdk.ListTasksResponse, error) {
	size := cmp.Or(request.PageSize, defaultPageSize)
	after, badToken := parsePosition(request.PageToken)
	badSize := protocol.Require(size >= 1 && size <= maxPageSize, "/pageSize", "must be from 1 to 100")
	if err := protocol.First(badSize, badToken, protocol.RequireLabel(request.ContextID, "/contextId")); err != nil {
		return nil, err
	}
	if err := c.caller.Hold.Take(ctx, windowRoom); err != nil {
		return nil, err
	}
	turns, nextWindow, err := c.readWindow(ctx, request.ContextID, after.window)
	if err != nil {
		return nil, err
	}
	matches, err := c.matchingTasks(ctx, request, turns)
	if err != nil {
		return nil, err
	}
	page := &sdk.ListTasksResponse{Tasks: []*sdk.Task{}, TotalSize: len(matches), PageSize: size}
	if nextWindow != "" {
		page.NextPageToken = nextWindow + ".0."
	}
	resultBytes := 0
	for _, turn := range matches {
		at := positionOf(after.window, turn)
		if after.id != "" && at.compare(after) <= 0 {
			continue
		}
		if len(page.Tasks) == size || resultBytes > store.MaxPageBytes {
			page.NextPageToken = after.token()
			break
		}
		after = at
		d := &agentapi.Delegation{Summary: *turn}
		if request.IncludeArtifacts && stateOf(turn) == sdk.TaskStateCompleted {
			if d, err = c.originator.Wait(ctx, c.caller, turn.DelegationID, 0); err != nil {
				return nil, err
			}
		}
		if d.Result != nil {
			resultBytes += len(d.Result.Data)
		}
		page.Tasks = append(page.Tasks, c.show(&task{Delegation: d}, false))
	}
	return page, nil
}

// readWindow returns the turns of a window, and the cursor of the next one. A context is a single window.
func (c *call) readWindow(ctx context.Context, contextID string, window int64) ([]agentapi.Summary, string, error) {
	if contextID != "" {
		turns, err := c.turnsOfContext(ctx, contextID, true)
		return turns, "", err
	}
	filter := store.Filter{Peer: c.delegate, CapabilityID: c.capabilityID, Before: window, Limit: windowSize}
	page, err := c.originator.List(ctx, c.caller, filter)
	if err != nil {
		return nil, "", err
	}
	return page.Delegations, page.NextCursor, nil
}

// matchingTasks returns, in the list's order, the current turn of each task that the request asks for.
func (c *call) matchingTasks(
	ctx context.Context, request *sdk.ListTasksRequest, turns []agentapi.Summary,
) (matches []*agentapi.Summary, err error) {
	for i := range turns {
		turn := &turns[i]
		otherState := request.Status != sdk.TaskStateUnspecified && request.Status != stateOf(turn)
		tooOld := request.StatusTimestampAfter != nil && updatedAt(turn).Before(*request.StatusTimestampAfter)
		if otherState || tooOld {
			continue
		}
		current, err := c.isCurrent(ctx, turn, turns)
		if err != nil {
			return nil, err
		}
		if current {
			matches = append(matches, turn)
		}
	}
	slices.SortFunc(matches, func(a, b *agentapi.Summary) int { return positionOf(0, a).compare(positionOf(0, b)) })
	return matches, nil
}
