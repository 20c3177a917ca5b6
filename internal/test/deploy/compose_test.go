//go:build integration

package deploy

import (
	"archive/tar"
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/configs/compose"
	"imdp/internal/cli/demo/agents"
	"imdp/internal/cli/demo/iam"
	"imdp/internal/client/agentapi"
	"imdp/internal/client/localclient"
	"imdp/internal/governance/audit"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/filetest"
	"imdp/internal/test/kit/meshtest"
	"imdp/internal/test/kit/ports"
)

const summary = "Converted 47 policies: 42 clean, 3 with gaps, 2 for manual review."

// stack is compose.yaml with a project name, an image tag and ports of its own.
type stack struct {
	project string
	// port is that of governance's local listener; the identity sidecar's and its agent's follow.
	port int
	// tool is Compose v2 if it is installed, and docker-compose if not.
	tool []string
}

func (s *stack) env() []string {
	return []string{
		"COMPOSE_PROJECT_NAME=" + s.project,
		"IMDP_TAG=" + s.project,
		fmt.Sprint("GOVERNANCE_PORT=", s.port),
		fmt.Sprint("SIDECAR_PORT=", s.port+1),
		fmt.Sprint("AGENT_PORT=", s.port+2),
		// BuildKit keeps a cache that the test could not remove afterwards.
		"DOCKER_BUILDKIT=0",
		"COMPOSE_DOCKER_CLI_BUILD=0",
		"COMPOSE_HTTP_TIMEOUT=300",
	}
}

func (s *stack) compose(t *testing.T, args ...string) string {
	t.Helper()
	cmd := command(s.tool[0], slices.Concat(s.tool[1:], args)...)
	cmd.Env = append(cmd.Env, s.env()...)
	return output(t, cmd)
}

func (s *stack) container(t *testing.T, service string) string {
	const label = "label=com.docker.compose."
	return docker(t, "ps", "-aq", "--filter", label+"project="+s.project, "--filter", label+"service="+service)
}

func (s *stack) client(t *testing.T, service string, port int) *localclient.Client {
	transport := &http.Transport{}
	t.Cleanup(transport.CloseIdleConnections)
	return &localclient.Client{
		URL:       "http://" + ports.Address(port),
		Token:     docker(t, "exec", s.container(t, service), "imdp", "token"),
		Transport: transport,
	}
}

func startStack(t *testing.T) *stack {
	s := &stack{
		project: "imdptest" + strings.ToLower(rand.Text()[:10]),
		port:    ports.Reserve(t, 3),
		tool:    []string{"docker", "compose"},
	}
	if exec.Command("docker", "compose", "version").Run() != nil {
		s.tool = []string{"docker-compose"}
	}
	buildImage := "imdp-build:" + s.project
	t.Cleanup(func() {
		// Every image of the build stage inherits the label. Removing the last also removes its untagged parents.
		stages := strings.Fields(
			docker(t, "images", "-q", "--filter", "dangling=true", "--filter", "label=imdp.test="+s.project),
		)
		docker(t, slices.Concat([]string{"rmi", "--force", "imdp:" + s.project}, stages, []string{buildImage})...)
		assert.Empty(t, docker(t, "images", "-aq", "--filter", "label=imdp.test="+s.project))
	})
	importBuildImage(t, buildImage, "imdp.test="+s.project)
	s.compose(t, "build", "--force-rm", "--build-arg", "BUILD_IMAGE="+buildImage)
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(s.compose(t, "logs", "--no-color", "--tail", "40"))
		}
		s.compose(t, "down", "--volumes", "--timeout", "0")
	})
	s.compose(t, "up", "--detach")
	meshtest.Eventually(t, "the identity agent has delegated", func() bool {
		log, err := exec.Command("docker", "logs", s.container(t, "identity-agent")).CombinedOutput()
		return err == nil && bytes.Contains(log, []byte(summary)) && bytes.Contains(log, []byte("status=SUCCESS"))
	})
	return s
}

func TestCompose(t *testing.T) {
	s := startStack(t)
	t.Run("the image is small and its containers are locked down", s.testContainers)
	t.Run("each container sees only its own secrets, and keeps them", s.testSecrets)
	t.Run("the commands of the manual work", s.testManual)
	t.Run("the image can back up its store", s.testBackup)
	t.Run("a task outlives a killed sidecar and a cut network", s.testFaults)
}

func (s *stack) testContainers(t *testing.T) {
	size, err := strconv.Atoi(docker(t, "image", "inspect", "--format", "{{.Size}}", "imdp:"+s.project))
	require.NoError(t, err)
	t.Logf("the image has %d bytes", size)
	assert.Less(t, size, 50_000_000)
	for service := range secretsOf() {
		container := s.container(t, service)
		lockdown := docker(t, "inspect", "--format", "{{.Config.User}} {{.HostConfig.ReadonlyRootfs}}", container)
		assert.Equal(t, "65532:65532 true", lockdown)
		for line := range strings.Lines(docker(t, "port", container)) {
			assert.Contains(t, line, "-> 127.0.0.1:")
		}
		meshtest.Eventually(t, service+" is healthy", func() bool {
			return docker(t, "inspect", "--format", "{{.State.Health.Status}}", container) == "healthy"
		})
	}
	assert.Contains(t, s.files(t, "governance", "/etc/ssl/certs")["ca-certificates.crt"], "BEGIN CERTIFICATE")
}

func secretsOf() map[string][]string {
	return map[string][]string{
		"governance": {
			"governance.key",
			"governance.token",
			"identity-service.pub",
			"analytics-service.pub",
			"runbook-service.pub",
		},
		"identity-service": {"identity-service.key", "identity-service.token", "governance.pub"},
		"analytics-service": {
			"analytics-service.key",
			"analytics-service.token",
			"analytics-agent.token",
			"governance.pub",
		},
		"runbook-service": {"runbook-service.key", "runbook-service.token", "runbook-agent.token", "governance.pub"},
		"identity-agent":  {"identity-service.token"},
		"analytics-agent": {"analytics-agent.token"},
		"runbook-agent":   {"runbook-agent.token"},
	}
}

// files reads a folder of a container.
func (s *stack) files(t *testing.T, service, dir string) map[string]string {
	files := map[string]string{}
	archive := tar.NewReader(strings.NewReader(docker(t, "cp", s.container(t, service)+":"+dir, "-")))
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return files
		}
		require.NoError(t, err)
		content, err := io.ReadAll(archive)
		require.NoError(t, err)
		if header.Typeflag == tar.TypeReg {
			files[path.Base(header.Name)] = string(content)
		}
	}
}

func (s *stack) testSecrets(t *testing.T) {
	before := s.files(t, "governance", "/keys")
	docker(t, "start", "--attach", s.container(t, "keys"))
	assert.Equal(t, before, s.files(t, "governance", "/keys"))
	for service, want := range secretsOf() {
		assert.ElementsMatch(t, want, slices.Collect(maps.Keys(s.files(t, service, "/keys"))), service)
		mounts := docker(t, "inspect", "--format", "{{range .Mounts}}{{.Name}} {{end}}", s.container(t, service))
		keyVolumes := regexp.MustCompile(`\S+-keys`).FindAllString(mounts, -1)
		assert.Equal(t, []string{s.project + "_" + service + "-keys"}, keyVolumes)
	}
}

// runFromGuide runs the first shell block of a guide that uses `docker compose exec`.
func (s *stack) runFromGuide(t *testing.T, guide string, env ...string) string {
	page := filetest.Read(t, root+"/docs/guides/"+guide)
	block := regexp.MustCompile("(?s)```sh\n([^`]*docker compose exec .*?)```").FindStringSubmatch(page)
	require.NotNil(t, block)
	adapt := strings.NewReplacer("docker compose", strings.Join(s.tool, " "), "127.0.0.1:9001", ports.Address(s.port+2))
	cmd := command("sh", "-ec", adapt.Replace(block[1]))
	cmd.Env = append(append(cmd.Env, s.env()...), env...)
	return output(t, cmd)
}

func (s *stack) testBackup(t *testing.T) {
	backup := filepath.Join(t.TempDir(), "backup")
	s.runFromGuide(t, "operations.md", "BACKUP="+backup)
	assert.Regexp(t, "^SQLite format 3", filetest.Read(t, backup))

	container := s.container(t, "identity-service")
	docker(t, "exec", container, "imdp", "backup", "/data/backup")
	assert.Regexp(t, "^SQLite format 3", s.files(t, "identity-service", "/data")["backup"])
}

func (s *stack) testManual(t *testing.T) {
	out := s.runFromGuide(t, "deployment.md")
	assert.Contains(t, out, s.client(t, "governance", s.port).Token)
	assert.Contains(t, out, `{"summary":"`+summary)
}

func (s *stack) testFaults(t *testing.T) {
	governance, identity := s.client(t, "governance", s.port), s.client(t, "identity-service", s.port+1)
	analytics := s.container(t, "analytics-service")
	runbook := s.container(t, "runbook-service")
	runbookAgent := s.container(t, "runbook-agent")
	source, err := iam.Parse("", compose.AccessPolicies)
	require.NoError(t, err)

	// While its last agent is frozen, both hops stay open.
	docker(t, "pause", runbookAgent)
	d, err := identity.Delegate(t.Context(), &agentapi.Request{
		CapabilityID: agents.PolicyConversion,
		Context:      protocol.Marshal(map[string]*iam.Source{"source_policies": source}),
	}, localclient.Options{})
	require.NoError(t, err)
	entries := func(event audit.Event) []audit.Entry {
		page, err := localclient.Get[audit.Page[audit.Entry]](t.Context(), governance, "/v1/audit?event="+string(event))
		require.NoError(t, err)
		return slices.DeleteFunc(page.Entries, func(e audit.Entry) bool {
			return e.DelegationID != d.DelegationID && e.ParentID != d.DelegationID
		})
	}
	meshtest.Eventually(t, "both hops are under way", func() bool { return len(entries(audit.EventVerify)) == 2 })

	docker(t, "kill", analytics)
	docker(t, "network", "disconnect", s.project+"_mesh", runbook)
	docker(t, "unpause", runbookAgent)
	docker(t, "start", analytics)
	meshtest.Eventually(t, "the killed sidecar is back", func() bool {
		return exec.Command("docker", "exec", analytics, "imdp", "health").Run() == nil
	})
	d, err = identity.Get(t.Context(), d.DelegationID, time.Second)
	require.NoError(t, err)
	require.Equal(t, protocol.StatusRunning, d.Status, "no result can come while runbook-service is cut off")
	docker(t, "network", "connect", "--alias", "runbook-service", s.project+"_mesh", runbook)

	d, err = identity.Get(t.Context(), d.DelegationID, 2*meshtest.Patience)
	require.NoError(t, err)
	require.Equal(t, protocol.StatusSuccess, d.Status, "%v", d.Error)
	var state agents.ConversionState
	require.Nil(t, protocol.Unmarshal(d.Result.Data, &state))
	assert.Equal(t, 47, state.TotalPolicies)
	assert.Len(t, state.Runbooks, 4)
	require.Len(t, d.SubDelegations, 1, "the second attempt finds the first one's child")
	assert.Equal(t, protocol.StatusSuccess, d.SubDelegations[0].Status)
	meshtest.Eventually(t, "both hops are recorded", func() bool { return len(entries(audit.EventRecord)) == 2 })
}
