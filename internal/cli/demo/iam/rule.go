package iam

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"
)

// Statement is one statement of an IAM policy document.
type Statement struct {
	Effect    string    `json:"Effect"`
	Action    []string  `json:"Action"`
	Resource  []string  `json:"Resource"`
	Condition Condition `json:"Condition,omitzero"`
}

// Condition holds, under each IAM operator, the one key that this package tests with it.
type Condition struct {
	MFA struct {
		Present string `json:"aws:MultiFactorAuthPresent"`
	} `json:"Bool,omitzero"`
	Source struct {
		Range string `json:"aws:SourceIp"`
	} `json:"IpAddress,omitzero"`
	Before struct {
		Time string `json:"aws:CurrentTime"`
	} `json:"DateLessThan,omitzero"`
	Listing struct {
		Prefix string `json:"s3:prefix"`
	} `json:"StringLike,omitzero"`
}

// resourceKind says how one kind of resource is written in IAM.
type resourceKind struct {
	// validName allows a * only at the end. It allows nothing else that an ARN would read as a wildcard, a variable or
	// a separator.
	validName func(string) bool
	// arns lists every way to reach the resource, so that a deny cannot be bypassed.
	arns    []string
	actions map[string][]string
}

const (
	kindBucket = "bucket"
	actionList = "list"
)

var isPlainName = matcher(`[\w.-]+\*?|\*`)

var kinds = map[string]resourceKind{
	// A bucket's ARN names no account, so a * in its name would reach other people's buckets.
	kindBucket: {
		matcher(`[a-z0-9.-]{3,63}(/[\w./=-]*\*|/[\w./=-]+)?`),
		[]string{"s3:::{name}"},
		map[string][]string{
			"read":     {"s3:GetObject"},
			"write":    {"s3:PutObject"},
			"delete":   {"s3:DeleteObject"},
			actionList: {"s3:ListBucket"},
		},
	},
	// BatchWriteItem is in no list, because it both writes and deletes.
	"table": {
		isPlainName,
		[]string{"dynamodb:{home}:table/{name}", "dynamodb:{home}:table/{name}/index/*"},
		map[string][]string{
			"read":  {"dynamodb:BatchGetItem", "dynamodb:GetItem", "dynamodb:Query", "dynamodb:Scan"},
			"write": {"dynamodb:PutItem", "dynamodb:UpdateItem"}, "delete": {"dynamodb:DeleteItem"},
		},
	},
	"queue": {isPlainName, []string{"sqs:{home}:{name}"}, map[string][]string{
		"send": {"sqs:SendMessage"}, "receive": {"sqs:DeleteMessage", "sqs:ReceiveMessage"},
	}},
	"topic": {isPlainName, []string{"sns:{home}:{name}"}, map[string][]string{"publish": {"sns:Publish"}}},
	"function": {
		isPlainName,
		[]string{"lambda:{home}:function:{name}", "lambda:{home}:function:{name}:*"},
		map[string][]string{
			"invoke": {"lambda:InvokeFunction"},
		},
	},
	// A secret's ARN ends in six random characters. Without them, db-* would match the secret db.
	"secret": {
		matcher(`[\w./+=@-]+\*?|\*`),
		[]string{"secretsmanager:{home}:secret:{name}-??????"},
		map[string][]string{
			"read": {"secretsmanager:GetSecretValue"}, "write": {"secretsmanager:PutSecretValue"},
		},
	},
}

// The effects of a statement.
const (
	allow = "Allow"
	deny  = "Deny"
)

// translate returns statements for the actions of a rule that IAM can express, and a finding for each other action.
// home is REGION:ACCOUNT.
func translate(effect string, rule Rule, when Condition, home string) (statements []Statement, findings []Finding) {
	kindName, name, _ := strings.Cut(rule.Resource, ":")
	kind, ok := kinds[kindName]
	if !ok || !kind.validName(name) {
		return nil, []Finding{found(UnmappedResource, "no ARN fits %q", rule.Resource)}
	}
	bucket, keys, hasKeys := strings.Cut(name, "/")
	if kindName == kindBucket && !hasKeys {
		keys = "*"
		name += "/*"
	}
	main := Statement{Effect: effect, Resource: kind.resources(home, name), Condition: when}
	for _, action := range slices.Compact(slices.Sorted(slices.Values(rule.Actions))) {
		switch granted := kind.actions[action]; {
		case granted == nil:
			findings = append(findings, found(UnmappedAction, "IAM has no action %q on a %s", action, kindName))
		case action != actionList:
			main.Action = append(main.Action, granted...)
		case keys == "*":
			statements = append(statements, Statement{effect, granted, kind.resources(home, bucket), when})
		case effect == allow && strings.HasSuffix(keys, "*"):
			listing := when
			listing.Listing.Prefix = keys
			statements = append(statements, Statement{effect, granted, kind.resources(home, bucket), listing})
		default:
			// S3 lists by prefix: a grant would show longer keys too, and a shorter prefix would get round a deny.
			findings = append(findings, found(UnmappedAction, "IAM cannot confine list to %q", rule.Resource))
		}
	}
	if main.Action != nil {
		statements = append([]Statement{main}, statements...)
	}
	return statements, findings
}

func (k resourceKind) resources(home, name string) []string {
	fill := strings.NewReplacer("{home}", home, "{name}", name)
	arns := make([]string, len(k.arns))
	for i, arn := range k.arns {
		arns[i] = "arn:aws:" + fill.Replace(arn)
	}
	return arns
}

// condition translates all of a rule's conditions, or says which one it cannot.
func condition(when map[string]string) (c Condition, findings []Finding) {
	for _, name := range slices.Sorted(maps.Keys(when)) {
		value := when[name]
		var fault string
		switch name {
		case "mfa":
			c.MFA.Present = "true"
			if !strings.EqualFold(value, "true") {
				fault = "mfa can only be true"
			}
		case "source_ip":
			// aws:SourceIp never holds a private address.
			prefix, err := netip.ParsePrefix(value)
			c.Source.Range = prefix.String()
			if err != nil || prefix.Addr().IsPrivate() || prefix != prefix.Masked() {
				fault = "source_ip must be a public range, such as 203.0.113.0/24"
			}
		case "before":
			day, err := time.Parse(time.DateOnly, value)
			c.Before.Time = day.Format(time.RFC3339)
			if err != nil {
				fault = "before must be a date, such as 2027-06-30"
			}
		default:
			fault = fmt.Sprintf("IAM cannot test %.64q", name)
		}
		if fault != "" {
			return c, []Finding{found(UnmappedCondition, "%s", fault)}
		}
	}
	return c, nil
}
