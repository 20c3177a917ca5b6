// Package kubernetes checks configs/kubernetes as far as can be done with no cluster.
// It is a module of its own, to keep Kubernetes out of the product's dependencies.
package kubernetes

import (
	"crypto/x509"
	"encoding/pem"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	admission "k8s.io/pod-security-admission/api"
	"k8s.io/pod-security-admission/policy"
	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/kyaml/filesys"
	"sigs.k8s.io/yaml"
)

const (
	root      = "../../.."
	manifests = root + "/configs/kubernetes/"
	// closing is what imdp may take after shutdown_grace.
	closing = 5 * time.Second
)

func TestManifests(t *testing.T) {
	imdp, secrets := filepath.Join(t.TempDir(), "imdp"), t.TempDir()
	run(t, nil, "go", "build", "-C", root, "-o", imdp, "./cmd/imdp")
	run(t, nil, imdp, "demo", "keys", secrets)
	for _, party := range []string{"governance", "identity-service", "analytics-service", "runbook-service"} {
		writeCertificate(t, filepath.Join(secrets, party+"-tls"))
	}

	t.Run("the configs agree with one another", func(t *testing.T) {
		dir := t.TempDir()
		copyInto(t, dir, manifests+"sqlite/mesh/*")
		copyInto(t, dir, secrets+"/*/*")
		run(t, nil, imdp, "check", dir)
	})
	for _, variant := range []string{"sqlite", "postgres"} {
		t.Run(variant, func(t *testing.T) {
			objects := render(t, variant)
			deployments := all[*appsv1.Deployment](objects)
			require.Len(t, deployments, 4)
			for name, deployment := range deployments {
				pod := &deployment.Spec.Template
				container := imdpContainer(t, name, &pod.Spec)
				checkLockedDown(t, pod)
				if variant == "postgres" {
					url := "postgres://imdp@database.invalid/" + name
					write(t, filepath.Join(secrets, name, "store-url"), []byte(url))
				}
				checkStore(t, variant, deployment, objects)

				dir := mount(t, volume(t, &pod.Spec, container, "/etc/imdp"), objects, secrets)
				keys, err := filepath.Glob(filepath.Join(dir, "*.key"))
				require.NoError(t, err)
				own := []string{filepath.Join(dir, name+".key"), filepath.Join(dir, "tls.key")}
				assert.ElementsMatch(t, own, keys, "a pod has no other party's private key")
				var env []string
				for _, variable := range container.Env {
					env = append(env, variable.Name+"="+strings.Replace(variable.Value, "/etc/imdp", dir, 1))
				}
				assert.Equal(t, variant == "postgres", slices.Contains(env, "IMDP_STORE=file:"+dir+"/store-url"))
				run(t, env, imdp, "check", filepath.Join(dir, "imdp.yaml"))
				service := all[*corev1.Service](objects)[name]
				checkAgainstConfig(t, filepath.Join(dir, "imdp.yaml"), pod, container, service)
			}
		})
	}
}

// render builds a kustomization and decodes it strictly: an unknown or repeated field is an error.
func render(t *testing.T, variant string) (objects []runtime.Object) {
	built, err := krusty.MakeKustomizer(krusty.MakeDefaultOptions()).Run(filesys.MakeFsOnDisk(), manifests+variant)
	require.NoError(t, err)
	scheme, builder := runtime.NewScheme(), runtime.NewSchemeBuilder(
		appsv1.AddToScheme,
		corev1.AddToScheme,
		policyv1.AddToScheme,
	)
	require.NoError(t, builder.AddToScheme(scheme))
	decoder := serializer.NewCodecFactory(scheme, serializer.EnableStrict).UniversalDeserializer()
	for _, resource := range built.Resources() {
		text, err := resource.AsYAML()
		require.NoError(t, err)
		object, _, err := decoder.Decode(text, nil, nil)
		require.NoError(t, err, resource.CurId())
		objects = append(objects, object)
	}
	return objects
}

func all[T interface{ GetName() string }](objects []runtime.Object) map[string]T {
	byName := map[string]T{}
	for _, object := range objects {
		if typed, ok := object.(T); ok {
			byName[typed.GetName()] = typed
		}
	}
	return byName
}

func imdpContainer(t *testing.T, name string, pod *corev1.PodSpec) *corev1.Container {
	require.Len(t, pod.Containers, 1)
	if name == "governance" {
		require.Empty(t, pod.InitContainers)
		return &pod.Containers[0]
	}
	require.Len(t, pod.InitContainers, 1)
	sidecar, agent := &pod.InitContainers[0], &pod.Containers[0]
	assert.Equal(t, new(corev1.ContainerRestartPolicyAlways), sidecar.RestartPolicy, "a native sidecar")
	require.Len(t, agent.VolumeMounts, 1, "an agent mounts its token and nothing else")
	token := volume(t, pod, agent, "/keys").Secret
	assert.Equal(t, strings.Replace(name, "-service", "-agent", 1), token.SecretName)
	assert.EqualValues(t, 0o440, *token.DefaultMode)
	return sidecar
}

func checkLockedDown(t *testing.T, pod *corev1.PodTemplateSpec) {
	evaluator, err := policy.NewEvaluator(policy.DefaultChecks(), nil)
	require.NoError(t, err)
	restricted := admission.LevelVersion{Level: admission.LevelRestricted, Version: admission.LatestVersion()}
	verdict := policy.AggregateCheckResults(evaluator.EvaluatePod(restricted, &pod.ObjectMeta, &pod.Spec))
	assert.True(t, verdict.Allowed, verdict.ForbiddenDetail())
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		assert.True(t, *container.SecurityContext.ReadOnlyRootFilesystem)
		assert.False(t, container.Resources.Limits.Memory().IsZero())
		assert.Equal(t, "registry.invalid/imdp:unset", container.Image, "one entry of `images` sets them all")
	}
}

func checkStore(t *testing.T, variant string, deployment *appsv1.Deployment, objects []runtime.Object) {
	pod, claims := &deployment.Spec.Template, all[*corev1.PersistentVolumeClaim](objects)
	data := volume(t, &pod.Spec, imdpContainer(t, deployment.Name, &pod.Spec), "/data")
	if variant == "sqlite" {
		assert.EqualValues(t, 1, *deployment.Spec.Replicas)
		assert.Equal(t, appsv1.RecreateDeploymentStrategyType, deployment.Spec.Strategy.Type)
		assert.Equal(t, deployment.Name, claims[data.PersistentVolumeClaim.ClaimName].Name)
		return
	}
	assert.Greater(t, *deployment.Spec.Replicas, int32(1))
	assert.Empty(t, claims)
	assert.True(t, data.PersistentVolumeClaim == nil && data.EmptyDir != nil)
	assert.Equal(t, pod.Labels, all[*policyv1.PodDisruptionBudget](objects)[deployment.Name].Spec.Selector.MatchLabels)
}

func checkAgainstConfig(
	t *testing.T,
	path string,
	pod *corev1.PodTemplateSpec,
	container *corev1.Container,
	service *corev1.Service,
) {
	var config struct {
		Listen        string `json:"listen"`
		ShutdownGrace string `json:"shutdown_grace"`
	}
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	require.NoError(t, yaml.Unmarshal(text, &config))
	grace, err := time.ParseDuration(config.ShutdownGrace)
	require.NoError(t, err)
	assert.GreaterOrEqual(t, time.Duration(*pod.Spec.TerminationGracePeriodSeconds)*time.Second, grace+closing)

	port := container.Ports[0]
	assert.Equal(t, ":"+strconv.Itoa(int(port.ContainerPort)), config.Listen)
	assert.Equal(t, port.ContainerPort, service.Spec.Ports[0].Port)
	assert.Equal(t, pod.Labels, service.Spec.Selector)
	for probe, path := range map[*corev1.Probe]string{
		container.StartupProbe:   "/readyz",
		container.ReadinessProbe: "/readyz",
		container.LivenessProbe:  "/healthz",
	} {
		assert.Equal(
			t,
			[]string{path, port.Name, "HTTPS"},
			[]string{probe.HTTPGet.Path, probe.HTTPGet.Port.StrVal, string(probe.HTTPGet.Scheme)},
		)
	}
}

// volume is what a container has at path.
func volume(t *testing.T, pod *corev1.PodSpec, container *corev1.Container, path string) *corev1.Volume {
	i := slices.IndexFunc(container.VolumeMounts, func(m corev1.VolumeMount) bool { return m.MountPath == path })
	require.NotEqual(t, -1, i, "nothing is mounted at %s", path)
	j := slices.IndexFunc(pod.Volumes, func(v corev1.Volume) bool { return v.Name == container.VolumeMounts[i].Name })
	require.NotEqual(t, -1, j, "the volume at %s does not exist", path)
	return &pod.Volumes[j]
}

// mount fills a folder as the kubelet would. Each Secret is a folder in secrets.
func mount(t *testing.T, volume *corev1.Volume, objects []runtime.Object, secrets string) string {
	dir := t.TempDir()
	assert.EqualValues(t, 0o440, *volume.Projected.DefaultMode)
	for _, source := range volume.Projected.Sources {
		if source.Secret != nil {
			copyInto(t, dir, filepath.Join(secrets, source.Secret.Name, "*"))
			continue
		}
		for name, text := range all[*corev1.ConfigMap](objects)[source.ConfigMap.Name].Data {
			write(t, filepath.Join(dir, name), []byte(text))
		}
	}
	return dir
}

// writeCertificate writes the files of a TLS Secret, with the self-signed certificate of Go's test server.
func writeCertificate(t *testing.T, dir string) {
	server := httptest.NewTLSServer(nil)
	server.Close()
	key, err := x509.MarshalPKCS8PrivateKey(server.TLS.Certificates[0].PrivateKey)
	require.NoError(t, err)
	certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	require.NoError(t, os.Mkdir(dir, 0o700))
	write(t, filepath.Join(dir, "tls.crt"), certificate)
	write(t, filepath.Join(dir, "ca.crt"), certificate)
	write(t, filepath.Join(dir, "tls.key"), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}))
}

func copyInto(t *testing.T, dir, pattern string) {
	paths, err := filepath.Glob(pattern)
	require.NoError(t, err)
	require.NotEmpty(t, paths, pattern)
	for _, path := range paths {
		data, err := os.ReadFile(path)
		require.NoError(t, err)
		write(t, filepath.Join(dir, filepath.Base(path)), data)
	}
}

func write(t *testing.T, path string, data []byte) {
	require.NoError(t, os.WriteFile(path, data, 0o600))
}

func run(t *testing.T, env []string, name string, args ...string) {
	t.Helper()
	cmd := exec.Command(name, args...)
	cmd.Env = append(os.Environ(), env...)
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
}
