//go:build !integration

package dbtest

const withPostgres = false
