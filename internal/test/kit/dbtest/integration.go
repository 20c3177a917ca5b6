//go:build integration

package dbtest

const withPostgres = true
