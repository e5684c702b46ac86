package main

import (
	"bytes"
	"encoding/json"
	"errors"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/secret"
)

// failure is the JSON form of the error that ended a command. It stands under the key "error", because several results
// have a "reason" of their own, which is a sentence about the host's state and not an id.
type failure struct {
	Reason   fault.Reason `json:"reason"`
	Message  string       `json:"message"`
	Remedy   string       `json:"remedy"`
	ExitCode int          `json:"exitCode"`
}

// failedResult encodes as the keys of a result and then the key "error". The result must encode as an object, or as null.
type failedResult[T any] struct {
	result T
	cause  failure
}

// MarshalJSON implements json.Marshaler.
func (f failedResult[T]) MarshalJSON() ([]byte, error) {
	var result, cause bytes.Buffer
	if err := errors.Join(newEncoder(&result).Encode(f.result), newEncoder(&cause).Encode(f.cause)); err != nil {
		return nil, err
	}
	keys := bytes.TrimSuffix(bytes.TrimPrefix(bytes.TrimSpace(result.Bytes()), []byte("{")), []byte("}"))
	if len(keys) == 0 || string(keys) == "null" {
		return []byte(`{"error":` + cause.String() + "}"), nil
	}
	return []byte("{" + string(keys) + `,"error":` + cause.String() + "}"), nil
}

func newEncoder(to *bytes.Buffer) *json.Encoder {
	encoder := json.NewEncoder(to)
	encoder.SetEscapeHTML(false)
	return encoder
}

// showFailure is show for a command that has a result even when it fails, and returns that failure, which may be nil.
// In JSON the failure becomes one more key of the result, so that standard output still holds one document.
func showFailure[T any](a *app, result T, err error, asText func(*table)) error {
	if err == nil {
		return show(a, result, asText)
	}
	cause := failure{
		Reason: fault.ReasonOf(err), ExitCode: int(fault.KindOf(err)),
		Message: secret.Redact(err.Error(), a.format.secrets...), Remedy: secret.Redact(fault.RemedyOf(err), a.format.secrets...),
	}
	return errors.Join(err, show(a, failedResult[T]{result, cause}, asText))
}

// showError prints the JSON of a failure, if JSON was asked for and the command has printed no document of its own.
func (a *app) showError(err error) error {
	if err == nil || a.output != "json" || a.printed {
		return err
	}
	return showFailure(a, struct{}{}, err, nil)
}
