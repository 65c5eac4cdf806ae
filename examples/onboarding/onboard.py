def onboard(name: str, documents: list[str]):
    """Check a new customer, open an account and file their documents. Close the account if that cannot be finished."""
    is_known, is_sanctioned = parallel(verify_identity(name), screen_sanctions(name))
    if is_sanctioned or not is_known:
        raise OperationError("refused", f"{name} did not pass the checks.")

    account = open_account(name)
    try:
        results = each(lambda file: _take_in(account, file), documents, max_items=20, concurrency=4, collect=True)
        filed = [result.value for result in results if result.ok]
        if "identity" not in filed:
            raise OperationError("no_identity", "No document shows who the customer is.")
        issue_card(account)
    except OperationError:
        close_account(account)
        raise
    send_again = [file for file, result in zip(documents, results) if not result.ok]
    return {"account": account, "filed": filed, "send_again": send_again}


def _take_in(account: str, file: str):
    text = read_document(file)
    kind = classify(text)
    archive(account=account, file=file, kind=kind)
    return kind
