package events

import "fmt"

// Stage is one of the pipeline's nine steps.
type Stage string

// The stages, in order.
const (
	StageAuth      Stage = "auth"
	StageScan      Stage = "scan"
	StageWhitelist Stage = "whitelist"
	StageQuote     Stage = "quote"
	StageHold      Stage = "hold"
	StageRun       Stage = "run"
	StageSanitise  Stage = "sanitise"
	StageAnchor    Stage = "anchor"
	StageSettle    Stage = "settle"
)

// Code is a refusal's cause, for programs. docs/protocol.md lists them.
type Code string

// The causes of refusal.
const (
	CodeIDReused       Code = "id_reused"
	CodeCaller         Code = "caller_not_allowed"
	CodeRevoked        Code = "revoked"
	CodeDisabled       Code = "disabled"
	CodePolicyInvalid  Code = "policy_invalid"
	CodeRate           Code = "rate_limited"
	CodeWrongDevice    Code = "wrong_device"
	CodeClock          Code = "clock_skew"
	CodeMalformed      Code = "malformed"
	CodeTooLarge       Code = "too_large"
	CodeMetacharacter  Code = "metacharacter"
	CodeSyntax         Code = "unsupported_syntax"
	CodeNotAllowed     Code = "not_allowed"
	CodeDenied         Code = "denied"
	CodeTool           Code = "tool_not_allowed"
	CodeVariable       Code = "variable_not_allowed"
	CodePath           Code = "path_not_allowed"
	CodeReadOnly       Code = "read_only"
	CodeExpansion      Code = "expansion_too_large"
	CodeChatUnknown    Code = "chat_unknown"
	CodeChatLost       Code = "chat_lost"
	CodeOverCeiling    Code = "over_ceiling"
	CodeOverMaxCost    Code = "over_max_cost"
	CodeVoucher        Code = "bad_voucher"
	CodeFunds          Code = "insufficient_funds"
	CodeDailyCap       Code = "daily_cap"
	CodeApprovalDenied Code = "approval_denied"
	CodeApprovalLapsed Code = "approval_timeout"
	CodePolicyChanged  Code = "policy_changed"
	CodeBusy           Code = "busy"
	CodeInterrupted    Code = "interrupted"
	CodeConfinement    Code = "confinement"
	CodeUnreachable    Code = "host_unreachable"
	CodeMiddleware     Code = "middleware"
)

// Refusal says why a request, or a later command of a line, did not run. Its
// message names the word or rule at fault and what is allowed instead, and
// never holds the value of a variable.
type Refusal struct {
	Stage   Stage  `json:"stage"`
	Code    Code   `json:"code"`
	Message string `json:"message"`
}

// Refuse makes a refusal.
func Refuse(stage Stage, code Code, format string, args ...any) *Refusal {
	return &Refusal{Stage: stage, Code: code, Message: fmt.Sprintf(format, args...)}
}

func (r *Refusal) String() string { return fmt.Sprintf("refused at %s: %s", r.Stage, r.Message) }
