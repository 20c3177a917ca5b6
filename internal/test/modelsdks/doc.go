// Package modelsdks tests metered model calls with the official Go SDKs of OpenAI and Anthropic, unchanged. It is a
// module of its own because those are slow to build. Every client is given a base URL on loopback.
package modelsdks
